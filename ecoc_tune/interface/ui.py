"""The server of `ecoc-tune ui`. It only reads, and the browser never sees the cluster's token."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from importlib.resources import files
from typing import Annotated

from fastapi import FastAPI, Query, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, Response
from plotly.offline import get_plotlyjs

from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.report import live
from ecoc_tune.report.page import report_body
from ecoc_tune.runs.audit import current_audit
from ecoc_tune.runs.folder import MANIFEST
from ecoc_tune.runs.listing import RunStore
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import with_names_for_paths
from ecoc_tune.space.yaml_text import format_yaml
from ecoc_tune.tasks.candidates import Candidates
from ecoc_tune.tasks.compare import compare
from ecoc_tune.tasks.pictures import pictures_of

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_SECONDS_BEFORE_SAYING_SO = 6.0  # that the store is slow; the page itself waits longer
_SECONDS_AN_ANSWER_KEEPS = 30.0
_ABOUT_A_DOWNLOAD = "# Put the data beside this file, under the names below. Then run: ecoc-tune search FILE\n"


class _NoSuchRunError(InputError):
    pass


class _Work:
    """It does one piece of work at a time, since a remote run has one local copy. A slow piece outlives its request."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._open: dict[str, tuple[Future[tuple[Response, float]], float]] = {}  # by address, with when each began

    def result(self, address: str, respond: Callable[[], Response]) -> Response | float:
        """Returns the response, or else the seconds that it has taken so far."""
        if address not in self._open:
            self._open[address] = Future(), time.monotonic()
            # A daemon, so that a store which hangs cannot keep the process alive.
            threading.Thread(target=self._do, args=(respond, self._open[address][0]), daemon=True).start()
        outcome, began = self._open[address]
        if not wait([outcome], _SECONDS_BEFORE_SAYING_SO).done:
            return time.monotonic() - began
        self._open.pop(address, None)
        response, ended = outcome.result()
        return response if time.monotonic() - ended < _SECONDS_AN_ANSWER_KEEPS else self.result(address, respond)

    def _do(self, respond: Callable[[], Response], outcome: Future[tuple[Response, float]]) -> None:
        try:
            with self._turn:
                outcome.set_result((respond(), time.monotonic()))
        except BaseException as error:
            outcome.set_exception(error)


def ui_app(run_store: RunStore) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Another site could otherwise give its own name to this address, and read the runs through the user's browser.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    work = _Work()
    latest_comparison: dict[object, live.View] = {}  # it may take long, and the page asks again and again

    def answer(request: Request, respond: Callable[[], Response], filter_text: str | None = None) -> Response:
        try:
            result = work.result(str(request.url), respond)
        except (EcocTuneError, OSError, ValueError, KeyError) as error:  # the last two, from a damaged run
            message = str(error) if isinstance(error, EcocTuneError) else f"It cannot be read ({first_line(error)})."
            status = 404 if isinstance(error, _NoSuchRunError) else 503
            return page(live.error_view(message)._replace(filter_text=filter_text), status)
        if isinstance(result, Response):
            return result
        return page(live.waiting_view(run_store.place, result)._replace(filter_text=filter_text), 504)

    def page(view: live.View, status: int = 200) -> Response:
        return HTMLResponse(live.framed(run_store.place, view).encode(errors="replace"), status, _HEADERS)

    def require(name: str) -> None:
        if name not in run_store.names():
            raise _NoSuchRunError(f"There is no run {name!r} here.")

    def snapshot(name: str) -> RunSnapshot:
        require(name)
        return run_store.snapshot(name)

    def view_of_run(name: str) -> live.View:
        require(name)
        if (
            run_store.read(name, MANIFEST) is None
            and (summary := run_store.summary(name))
            and summary.state != "damaged"
        ):
            return live.early_view(name, summary.state, run_store.log_before_a_manifest(name))
        run = run_store.snapshot(name)
        report = None
        if run.results.state == "finished":
            report = report_body(run.manifest, run.results, current_audit(run), pictures_of(run), name)
        return live.run_view(name, run, report, run_store.page_of_job(run))

    def view_of_comparison(names: list[str]) -> live.View:
        if len(set(names)) < 2:
            return live.error_view("Tick two or more runs to compare them.")
        runs = {name: snapshot(name) for name in names}
        versions = tuple((name, run.manifest.run_id, run.results.seconds) for name, run in runs.items())
        if versions not in latest_comparison:
            comparison = compare([run_store.whole_snapshot(name) for name in runs], {}, None, list(runs))
            latest_comparison.clear()
            latest_comparison[versions] = live.side_by_side_view(comparison, runs)
        return latest_comparison[versions]

    @app.get("/")
    def runs(request: Request, q: str = "") -> Response:
        return answer(
            request, lambda: page(live.list_view(run_store.summaries(), q, run_store.command_to_add_a_run())), q
        )

    @app.get("/run/{name}")
    def one_run(request: Request, name: str) -> Response:
        return answer(request, lambda: page(view_of_run(name)))

    @app.get("/run/{name}/best.yaml")
    def best_yaml(request: Request, name: str, n: int | None = None, learners: int | None = None) -> Response:
        def respond() -> Response:
            run = snapshot(name)
            candidate = run.candidate(n, learners)
            # A download may go to any folder or colleague, so its data are named as if they lay beside it.
            keys = with_names_for_paths(Candidates(run).pinned_space(candidate))
            which = "best" if candidate is run.results.best else f"n{candidate.n}-l{candidate.learners}"
            file_name = re.sub(r"[^A-Za-z0-9.-]+", "_", f"{name}-{which}.yaml")
            headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{file_name}"'}
            return Response(_ABOUT_A_DOWNLOAD + format_yaml(keys), headers=headers, media_type="application/yaml")

        return answer(request, respond)

    @app.get("/compare")
    def side_by_side(request: Request, run: Annotated[list[str] | None, Query()] = None) -> Response:
        return answer(request, lambda: page(view_of_comparison(run or [])))

    @app.get("/plotly.js")
    def plotly() -> Response:
        return Response(get_plotlyjs(), headers={"Cache-Control": "max-age=3600"}, media_type="text/javascript")

    @app.get("/live.js")
    def script() -> Response:
        content = files("ecoc_tune.report").joinpath("live.js").read_bytes()
        return Response(content, headers=_HEADERS, media_type="text/javascript")

    return app
