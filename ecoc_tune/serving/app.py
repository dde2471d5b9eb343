"""The FastAPI application: /predict, /health, /metrics and /docs."""

import json
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from ecoc_tune.data.formats import Label
from ecoc_tune.data.inputs import encoded_pieces
from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.errors import InputError
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.serving.metrics import Metrics
from ecoc_tune.serving.rows import inputs_of

MOST_BODY_BYTES = 10 * 2**20
MOST_ROWS = 10_000
_MOST_TOP_CLASSES = 1_000_000  # over all the rows of a request

_warnings_of_request: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[Any] = Field(description='Each is an object of cells, a text, a list of numbers, or {"image": BASE64}.')
    top: Annotated[int, Field(ge=1, description="How many of the likeliest classes to list.")] = 1
    min_probability: Annotated[float, Field(ge=0, le=1, description="Below it, the label is null.")] = 0.0


class ClassProbability(BaseModel):
    label: Label
    probability: float


class Prediction(BaseModel):
    label: Label | None
    probability: float
    top: list[ClassProbability]


class PredictResponse(BaseModel):
    predictions: list[Prediction]
    warnings: list[str]


def app_for(predictor: Predictor) -> FastAPI:
    description = predictor.description
    metrics = Metrics(description.input_format)
    logging.getLogger("ecoc_tune.data.cells").addFilter(_divert_to_response)
    logging.getLogger("ecoc_tune.data.images").addFilter(_divert_to_response)
    app = FastAPI(title="ecoc-tune", summary=f"Predicts one of {len(description.classes):,} classes.")
    app.add_middleware(_BodyLimit)

    @app.post("/predict", response_model=PredictResponse)
    def predict(request: PredictRequest) -> Response:
        """Gives each row's label, with its probability and the likeliest classes."""
        top = min(request.top, len(description.classes))
        if len(request.rows) > MOST_ROWS or len(request.rows) * top > _MOST_TOP_CLASSES:
            limits = f"{MOST_ROWS:,} rows, and {_MOST_TOP_CLASSES:,} top classes in all"
            raise HTTPException(413, f"A request may have at most {limits}. Send fewer.")
        warnings: list[str] = []
        _warnings_of_request.set(warnings)  # this thread has a context of its own for each request
        predictions = []
        with metrics.seconds.time():
            for x in _encoded(request.rows, predictor):
                answers = _predictions(predictor, x, top, request.min_probability)
                metrics.count(x, sum(answer["label"] is None for answer in answers))
                predictions += answers
        metrics.requests.labels("200").inc()
        return _json({"predictions": predictions, "warnings": warnings}, 200)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        if request.url.path.endswith("/predict"):
            metrics.requests.labels(str(error.status_code)).inc()
        return _json(error.detail if isinstance(error.detail, dict) else {"detail": error.detail}, error.status_code)

    @app.exception_handler(RequestValidationError)
    async def refuse_body(request: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer repeats the input, which need not be valid JSON."""
        first = error.errors()[0]
        return await refuse(request, HTTPException(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}."))

    return app


def _encoded(rows: list[Any], predictor: Predictor) -> list[np.ndarray]:
    input_format = predictor.description.input_format

    def encode(some_rows: list[Any]) -> list[np.ndarray]:
        return [x for x, _ in encoded_pieces(inputs_of(some_rows, input_format), input_format)] if some_rows else []

    try:
        return encode(rows)
    except InputError:
        pass
    # Each row is read as if it were alone, so this finds the bad one. Rows of several forms may all be good.
    pieces = []
    for index, row in enumerate(rows):
        try:
            pieces += encode([row])
        except InputError as error:
            reason = str(error).replace(", row 0,", "").replace(", row 0:", ":")
            detail: Any = {"detail": f"rows[{index}] (row {index}, counted from 0) is refused. {reason}", "row": index}
            raise HTTPException(422, detail) from None
    return pieces


def _predictions(predictor: Predictor, x: np.ndarray, top: int, min_probability: float) -> list[dict[str, Any]]:
    classes = predictor.description.classes
    predictions = []
    for batch in predictor.batches_of_encoded(x, min_probability):
        likeliest, probabilities = (array.tolist() for array in batch.top(top))
        for decision, numbers, values in zip(batch.classes.tolist(), likeliest, probabilities, strict=True):
            ranked = [{"label": classes[number], "probability": p} for number, p in zip(numbers, values, strict=True)]
            label = None if decision == ABSTAIN else classes[decision]
            predictions.append({"label": label, "probability": values[0], "top": ranked})
    return predictions


def _json(content: dict[str, Any], status: int) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def _divert_to_response(record: logging.LogRecord) -> bool:
    warnings = _warnings_of_request.get()
    if warnings is not None:
        warnings.append(record.getMessage())
    return warnings is None


class _BodyLimit:
    """Counts a body's bytes as they come, since a client need not say how many it will send."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        received = 0

        async def limited_receive() -> Any:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                raise HTTPException(
                    413, f"A request's body may have at most {MOST_BODY_BYTES:,} bytes. Send fewer rows."
                )
            return message

        await self._app(scope, limited_receive, send)
