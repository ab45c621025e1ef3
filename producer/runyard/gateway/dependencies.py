"""What routes ask for: the client, a checked token, the run in the path."""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AfterValidator

from runyard import AsyncClient, AsyncRunHandle
from runyard.gateway.access import Access, ReadGrant
from runyard.gateway.front_door import QUERY_TOKEN
from runyard.gateway.refusals import Unauthorized

LONGEST_WAIT = 300

Decoded = AfterValidator(unquote)
RunId = Annotated[str, Path(alias="runId"), Decoded]
WaitSeconds = Annotated[
    float,
    Query(ge=0, allow_inf_nan=False, description=f"Seconds to wait for the end, cut to {LONGEST_WAIT}."),
    AfterValidator(lambda seconds: min(seconds, LONGEST_WAIT)),
]
Credentials = Annotated[
    HTTPAuthorizationCredentials | None,
    Depends(HTTPBearer(scheme_name="apiToken", description="From RUNYARD_API_TOKEN.", auto_error=False)),
]


@dataclass(frozen=True, slots=True)
class Gateway:
    client: AsyncClient
    access: Access
    keep_alive_seconds: float
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    """Set it to end every stream and long poll."""


def gateway_of(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


@dataclass(frozen=True, slots=True)
class Reading:
    """A run that the caller may read. Without a grant the caller may do everything."""

    run: AsyncRunHandle
    grant: ReadGrant | None

    async def confirm(self) -> None:
        """Call it after a read as well, since the id may have passed to a new run meanwhile."""
        if self.grant and (await self.run.summary()).submitted_at != self.grant.submitted_at:
            raise Unauthorized("The read token is for an earlier run with this id.")


async def require_api_token(request: Request, credentials: Credentials) -> None:
    gateway_of(request).access.require_api_token(credentials.credentials if credentials else None)


async def _client(request: Request) -> AsyncClient:
    return gateway_of(request).client


async def _run(request: Request, run_id: RunId) -> AsyncRunHandle:
    return await gateway_of(request).client.get(run_id)


async def _reading(request: Request, run_id: RunId, credentials: Credentials) -> Reading:
    gateway, bearer = gateway_of(request), credentials.credentials if credentials else None
    grant = None
    if not gateway.access.allows_everything(bearer):
        grant = gateway.access.verify(run_id, bearer or request.scope.get(QUERY_TOKEN))
    reading = Reading(await gateway.client.get(run_id), grant)
    await reading.confirm()
    return reading


Yard = Annotated[AsyncClient, Depends(_client)]
Run = Annotated[AsyncRunHandle, Depends(_run)]
Readable = Annotated[Reading, Depends(_reading)]
