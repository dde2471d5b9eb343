"""The server of `ecoc-tune ui`. It only reads, and the browser never sees the cluster's token."""

import threading
from collections.abc import Callable
from typing import Annotated

from fastapi import FastAPI, Query
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, Response
from plotly.offline import get_plotlyjs

from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.report import live
from ecoc_tune.report.page import report_body
from ecoc_tune.runs.audit import current_audit
from ecoc_tune.runs.listing import RunStore
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import with_names_for_paths
from ecoc_tune.space.yaml_text import format_yaml
from ecoc_tune.tasks.candidates import Candidates
from ecoc_tune.tasks.pictures import pictures_of

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


def ui_app(run_store: RunStore) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Another site could otherwise give its own name to this address, and read the runs through the user's browser.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    one_at_a_time = threading.Lock()  # a remote run has one local copy

    def answer(respond: Callable[[], Response], *, has_filter: bool = False) -> Response:
        try:
            with one_at_a_time:
                return respond()
        except (EcocTuneError, OSError, ValueError, KeyError) as error:  # the last two, from a damaged run
            message = str(error) if isinstance(error, EcocTuneError) else f"It cannot be read ({first_line(error)})."
            return page(live.error_view(message), 404 if isinstance(error, _NoSuchRunError) else 503, has_filter)

    def page(view: str, status: int = 200, has_filter: bool = False) -> Response:
        content = live.framed(run_store.place, view, has_filter=has_filter)
        return HTMLResponse(content.encode(errors="replace"), status, _HEADERS)

    def snapshot(name: str) -> RunSnapshot:
        if name not in run_store.names():
            raise _NoSuchRunError(f"There is no run {name!r} here.")
        return run_store.snapshot(name)

    @app.get("/")
    def runs() -> Response:
        return answer(lambda: page(live.list_view(run_store.summaries()), has_filter=True), has_filter=True)

    @app.get("/run/{name}")
    def one_run(name: str) -> Response:
        def respond() -> Response:
            run = snapshot(name)
            report = None
            if run.results.state == "finished":
                report = report_body(run.manifest, run.results, current_audit(run), pictures_of(run))
            return page(live.run_view(name, run, report, run_store.page_of_job(run)))

        return answer(respond)

    @app.get("/run/{name}/best.yaml")
    def best_yaml(name: str, n: int | None = None, learners: int | None = None) -> Response:
        def respond() -> Response:
            run = snapshot(name)
            pinned = Candidates(run).pinned_space(run.candidate(n, learners))
            # A download may go to any folder or colleague, so its data are named as if they lay beside it.
            keys = with_names_for_paths(pinned)
            headers = _HEADERS | {"Content-Disposition": 'attachment; filename="best.yaml"'}
            return Response(format_yaml(keys), headers=headers, media_type="application/yaml")

        return answer(respond)

    @app.get("/compare")
    def side_by_side(run: Annotated[list[str] | None, Query()] = None) -> Response:
        return answer(lambda: page(live.side_by_side_view({name: snapshot(name) for name in run or []})))

    @app.get("/plotly.js")
    def plotly() -> Response:
        return Response(get_plotlyjs(), headers={"Cache-Control": "max-age=3600"}, media_type="text/javascript")

    @app.get("/live.js")
    def script() -> Response:
        return Response(live.SCRIPT, headers=_HEADERS, media_type="text/javascript")

    return app


class _NoSuchRunError(InputError):
    pass
