"""The FastAPI application: /predict, /health, /metrics and /docs."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ecoc_tune.errors import first_line
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.sources.requests import BadRowError, plain_rows
from ecoc_tune.model.answering import Answers, answer_rows
from ecoc_tune.model.metrics import Metrics
from ecoc_tune.model.predictor import Predictor

MOST_BODY_BYTES = 10 * 2**20
MOST_ROWS = 10_000
_MOST_TOP_CLASSES = 1_000_000  # over all the rows of a request
_TOP_CLASSES_IN_A_PIECE = 2000  # of a response
_SMALL_BODY_BYTES = 1 << 16
_SECONDS_OF_SILENCE = 30  # while a body comes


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
    shortlist: list[Label] | None = Field(None, description="Only from a model that was exported with --coverage.")


class PredictResponse(BaseModel):
    predictions: list[Prediction]
    warnings: list[str]


def app_for(predictor: Predictor) -> FastAPI:
    description = predictor.description
    metrics = Metrics(description)
    app = FastAPI(title="ecoc-tune", summary=f"Predicts one of {len(description.classes):,} classes.")

    # Work on a request can take hundreds of megabytes, so requests take turns. Small ones have a queue of their own,
    # and need not wait for a large one. A small image file may hold many pixels, so no request of images is small.
    queue_of_large = ThreadPoolExecutor(1)
    queue_of_small = queue_of_large if description.input_format.images else ThreadPoolExecutor(1)
    schema = {"required": True, "content": {"application/json": {"schema": PredictRequest.model_json_schema()}}}

    @app.post("/predict", response_model=PredictResponse, openapi_extra={"requestBody": schema})
    async def predict(request: Request) -> Response:
        """Gives each row's label, with its probability and the likeliest classes."""
        status = 500
        try:
            body = await _read_body(request)
            queue = queue_of_small if len(body) <= _SMALL_BODY_BYTES else queue_of_large
            outcome = await asyncio.get_running_loop().run_in_executor(queue, _answer, body, predictor, metrics)
            response = outcome if isinstance(outcome, Response) else _response(outcome, description.classes)
            status = response.status_code
            return response
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            metrics.requests.labels(str(status)).inc()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _read_body(request: Request) -> bytearray:
    """Counts the bytes as they come, since a client need not say how many it will send."""
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_OF_SILENCE) as silence:
            async for piece in request.stream():
                silence.reschedule(asyncio.get_running_loop().time() + _SECONDS_OF_SILENCE)
                body += piece
                if len(body) > MOST_BODY_BYTES:
                    limit = f"A request's body may have at most {MOST_BODY_BYTES:,} bytes."
                    raise HTTPException(413, f"{limit} Send fewer rows.")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The request's body stopped coming before its end.") from None
    return body


def _answer(body: bytearray, predictor: Predictor, metrics: Metrics) -> Answers | Response:
    """Returns a refusal in place of raising it, because a traceback would keep the whole parsed request alive."""
    try:
        with metrics.seconds.time():
            return _predictions(_parsed(body), predictor, metrics)
    except BadRowError as error:
        return _refusal(422, {"detail": str(error), "row": error.row})
    except HTTPException as error:
        return _refusal(error.status_code, {"detail": error.detail})


def _parsed(body: bytearray) -> PredictRequest:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(
            422, f"The body is not valid JSON, or is nested too deeply ({first_line(error)})."
        ) from None
    # pydantic would make an error for each unknown key, however many there are.
    if not isinstance(content, dict) or not content.keys() <= PredictRequest.model_fields.keys():
        raise HTTPException(422, "The body should be an object with rows, and at most top and min_probability.")
    try:
        return PredictRequest.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise HTTPException(422, f"body.{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None


def _predictions(request: PredictRequest, predictor: Predictor, metrics: Metrics) -> Answers:
    classes = predictor.description.classes
    top = min(request.top, len(classes))
    if len(request.rows) > MOST_ROWS or len(request.rows) * top > _MOST_TOP_CLASSES:
        limits = f"{MOST_ROWS:,} rows, and {_MOST_TOP_CLASSES:,} top classes in all"
        raise HTTPException(413, f"A request may have at most {limits}. Send fewer.")

    request.rows = plain_rows(request.rows, predictor.description.input_format)  # which lets all else go
    return answer_rows(request.rows, predictor, metrics, top, request.min_probability)


def _response(answers: Answers, classes: list[Label]) -> Response:
    pieces = _json_pieces(answers, classes)
    if sum(map(len, answers.top_classes)) <= _TOP_CLASSES_IN_A_PIECE:
        return Response("".join(pieces), media_type="application/json")

    async def streamed() -> AsyncIterator[str]:
        for piece in pieces:
            yield piece
            await asyncio.sleep(0)  # lets other requests in

    return StreamingResponse(streamed(), media_type="application/json")


def _json_pieces(answers: Answers, classes: list[Label]) -> Iterator[str]:
    yield '{"predictions": ['
    rows = enumerate(zip(answers.top_classes, answers.top_probabilities, strict=True))
    rows_in_a_piece = 1 + _TOP_CLASSES_IN_A_PIECE // len(answers.top_classes[0]) if answers.labels else 1
    separator = ""
    while piece := list(itertools.islice(rows, rows_in_a_piece)):
        predictions = []
        for row, (numbers, values) in piece:
            pairs = zip(numbers.tolist(), values.tolist(), strict=True)
            top = [{"label": classes[number], "probability": probability} for number, probability in pairs]
            prediction = {"label": answers.labels[row], "probability": answers.probabilities[row], "top": top}
            if answers.shortlists:
                prediction["shortlist"] = [classes[number] for number in answers.shortlists[row].tolist()]
            predictions.append(prediction)
        yield separator + json.dumps(predictions)[1:-1]
        separator = ", "
    yield f'], "warnings": {json.dumps(answers.warnings)}}}'


def _refusal(status: int, content: dict[str, Any]) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
