"""The faults of SQL and of the history process. Viewers must not notice them, and health must."""

from asyncio import sleep, to_thread
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from functools import partial
from time import monotonic

import psutil
from sqlalchemy import NullPool, create_engine

from loadtest.chaos.audience import PATIENCE
from loadtest.chaos.deployment import ChaosDeployment
from loadtest.chaos.fault import fault
from loadtest.chaos.health import HISTORY_PARTS
from loadtest.rig import free_port
from loadtest.rig.databases import Postgres
from loadtest.rig.process import release_port

history_fault = partial(fault, hits_history=True, never_stale=True, resets=0)
postgresql_fault = partial(history_fault, databases=("postgresql",))


async def _outlast(deployment: ChaosDeployment) -> None:
    """Until history is overdue, so that an answer which is not marked is wrong."""
    scale = deployment.scale
    overdue = scale.history_overdue + scale.lease / 2
    ends = monotonic() + max(overdue, deployment.random.uniform(*scale.outage))
    await deployment.health.notices(*HISTORY_PARTS, within=overdue)
    await sleep(ends - monotonic())


@postgresql_fault()
async def sql_failover(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """The address points at a standby, then back. Connections to the standby stay open."""
    primary, address = deployment.postgres, deployment.sql_proxy
    assert primary is not None and address is not None
    with closing(await to_thread(Postgres, standby_of=primary)) as standby:
        await to_thread(standby.start)
        address.target_port = standby.port
        address.cut()
        await _outlast(deployment)
        address.target_port = primary.port
        yield


@postgresql_fault()
async def sql_unreachable(deployment: ChaosDeployment) -> AsyncIterator[None]:
    primary, address = deployment.postgres, deployment.sql_proxy
    assert primary is not None and address is not None
    nothing = address.target_port = free_port()
    address.cut()
    await _outlast(deployment)
    address.target_port = primary.port
    release_port(nothing)
    yield


@postgresql_fault()
async def sql_read_only(deployment: ChaosDeployment) -> AsyncIterator[None]:
    def set_read_only(value: str) -> None:
        assert deployment.postgres is not None
        deployment.postgres.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        deployment.postgres.execute("SELECT pg_reload_conf()")

    await to_thread(set_read_only, "on")
    await _outlast(deployment)
    await to_thread(set_read_only, "off")
    yield


@history_fault()
async def sql_locked(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """Another program holds the lock that writers need. Readers go on."""
    if deployment.postgres:
        url = deployment.postgres.url(deployment.postgres.admin_database, "+psycopg")
        lock = "LOCK TABLE presence_shards, presence_rooms IN EXCLUSIVE MODE"
    else:
        url, lock = f"{deployment.database_url}?timeout={PATIENCE}", "BEGIN IMMEDIATE"
    options = {} if deployment.postgres else {"check_same_thread": False}
    with create_engine(url, poolclass=NullPool, connect_args=options).connect() as connection:
        await to_thread(connection.exec_driver_sql, lock)
        await _outlast(deployment)
    yield


@history_fault()
async def history_hung(deployment: ChaosDeployment) -> AsyncIterator[None]:
    """All of them, so that the archiver is among them. Nobody wakes them: they must be replaced."""
    hung = [each for node in deployment.nodes for each in node.running_module("history.process")]
    assert hung, "there is no history process"
    for process in hung:
        process.suspend()
    try:
        await deployment.health.notices(*HISTORY_PARTS, within=deployment.scale.history_overdue)
        yield
    finally:
        for process in hung:
            with suppress(psutil.NoSuchProcess):
                process.resume()
