"""Notices for the user, which `web/notices.js` displays on the node that produced them."""

import logging

from aiohttp import web
from comfy_api.latest import io
from server import PromptServer

# ComfyUI 0.3 does not resend the UI output of a cached node, so the front end requests the notices from this
# dictionary instead. It holds the notice of each node id's last execution.
_HOST_RESENDS_CACHED_UI = hasattr(io.Schema, "has_intermediate_output")
_notices_by_node_id: dict[str, str | None] = {}


def register_notice_route() -> None:
    """Serve the notices that ComfyUI does not resend at `/moirekit/notices`."""

    @PromptServer.instance.routes.get("/moirekit/notices")
    async def get_notices(_: web.Request) -> web.Response:
        return web.json_response(_notices_by_node_id)


def create_notice_output(node_id: str, notice: str | None) -> dict[str, list[str]] | None:
    """Log `notice`, and return the `ui` output that displays it on the node. Returns None if there is no notice."""
    if not _HOST_RESENDS_CACHED_UI:
        _notices_by_node_id[node_id] = notice
    if not notice:
        return None
    logging.warning("moirekit: %s", notice)
    return {"moirekit_notice": [notice]}
