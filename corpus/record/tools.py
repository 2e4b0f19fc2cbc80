"""Tools of an imaginary parcel carrier. Their output is generated, seeded by their arguments."""

import json
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from random import Random

DEPOTS = ("Malmö", "Łódź", "Porto", "Graz", "Lyon", "Leeds", "Brno", "Gent", "Tartu", "大阪")
STATES = ("created", "labelled", "sorted", "in_transit", "held", "delivered", "returned")
NOUNS = ("label", "parcel", "route", "tariff", "manifest", "barcode", "address", "batch", "slot")
VERBS = ("render", "resolve", "reserve", "validate", "load", "encode", "publish", "merge", "price")
EVENTS = (
    "INFO POST /v2/{noun}/{verb} status=201 bytes={large} took={small}ms",
    "INFO GET /v2/parcels/{parcel} status=200 took={small}ms cache=miss",
    "INFO {verb} {noun} done for {parcel} at depot {depot}",
    "INFO committed offset {large} on partition {tiny} of {noun}-events",
    "DEBUG pool stats active={small} idle={tiny} waited={large}us",
    "DEBUG evicted {small} {noun} entries, {large} bytes freed",
    "WARN slow statement {verb}_{noun} ran {large}ms and returned {small} rows",
    "WARN attempt {tiny} to {verb} {noun} timed out, backing off {small}ms",
    'WARN glyph missing in "{depot}", falling back to the wide font',
    "ERROR no connection free after {large}ms; {small} requests queued behind {parcel}",
    "ERROR could not {verb} {noun}: lock still held by transaction {large}",
)
COMPLAINTS = (
    "The label for {parcel} came out blank, twice. Our driver leaves in {small} minutes.",
    "We were billed {tiny} times for {parcel}. Please refund the extra charges.",
    "Tracking has said {depot} since this morning and the recipient keeps calling us.",
    "Your API gave 504 on {small} of our {large} calls. Is it safe to send them again?",
    "Can {parcel} still be redirected? The shop it is going to shuts early today.",
    "Die Sendung {parcel} liegt seit {tiny} Stunden in {depot}. Wann geht es weiter?",
    "L'étiquette du colis {parcel} est illisible, le relais l'a refusé.",
    "Nie możemy wydrukować {small} etykiet, a kurier już czeka.",
    "荷物 {parcel} の追跡情報が更新されません。確認をお願いします。",
    "Посылка {parcel} вернулась на склад, хотя адрес указан верно.",
    "Já chegou tudo, obrigado pela ajuda 📦",
)
STATEMENTS = (
    "{noun} = await self.store.{verb}({noun}_id, timeout={small})",
    'log.debug("%s: {verb} took %d ms", {noun}.id, elapsed)',
    "pending = [item for item in {noun}.items if item.attempts < {tiny}]",
    'metrics.count("{noun}.{verb}", tags=dict(depot=depot.code))',
    "self.cache.put({noun}.key, {noun}, ttl={large})",
    'await tx.execute("SELECT 1 FROM {noun} WHERE id = $1 FOR UPDATE", key)',
    "# The {noun} may have changed since we began to {verb} it.",
    "results.append({verb}_{noun}(request, strict=True))",
)


def fill(rng: Random, *templates: str) -> str:
    """One of the templates, with random values in its fields."""
    return rng.choice(templates).format(
        noun=rng.choice(NOUNS),
        verb=rng.choice(VERBS),
        depot=rng.choice(DEPOTS),
        parcel=f"PX{rng.randrange(10**9):09}",
        tiny=rng.randint(2, 9),
        small=rng.randint(10, 400),
        large=rng.randint(1000, 90000),
    )


def times(rng: Random, count: int, mean_gap_seconds: float) -> Iterator[str]:
    now = datetime(2026, 3, 9, 8) + timedelta(minutes=rng.randrange(120))
    for _ in range(count):
        now += timedelta(seconds=rng.expovariate(1 / mean_gap_seconds))
        yield now.isoformat(timespec="milliseconds") + "Z"


def read_logs(target: str, limit: int) -> str:
    """Read the last `limit` log entries of the service `target`."""
    rng = Random(f"logs {target} {limit}")
    lines = []
    for time in times(rng, limit, 0.8):
        event = fill(rng, *EVENTS)
        lines.append(f"{time} {target} [{rng.getrandbits(48):012x}] {event}")
        if event.startswith("ERROR"):
            frame = '  File "{noun}/service.py", line {small}, in {verb}_{noun}'
            lines.extend(fill(rng, frame) for _ in range(rng.randint(2, 5)))
    return "\n".join(lines)


def query_parcels(target: str, limit: int) -> str:
    """List up to `limit` parcels that match the SQL condition `target`."""
    rng = Random(f"parcels {target} {limit}")
    rows = (
        f"{fill(rng, '{parcel} | {depot}'):<20} | {rng.choice(STATES):<10} | "
        f"{rng.lognormvariate(0.5, 0.9):6.2f} | {time}"
        for time in times(rng, limit, 40)
    )
    header = "id          | depot  | state      |     kg | updated"
    return "\n".join([header, *rows, f"({limit} rows)"])


def read_metric(target: str, limit: int) -> str:
    """Read `limit` samples of the metric `target`, as JSON."""
    rng = Random(f"metric {target} {limit}")
    level = rng.uniform(20, 900)
    samples = []
    for time in times(rng, limit, 60):
        level *= rng.lognormvariate(0, 0.12)
        samples.append({"at": time, "value": round(level, 2)})
    return json.dumps({"metric": target, "samples": samples})


def search_tickets(target: str, limit: int) -> str:
    """Find up to `limit` support tickets about `target`, as JSON."""
    rng = Random(f"tickets {target} {limit}")
    tickets = [
        {
            "id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            "opened": time,
            "priority": rng.choice(("low", "normal", "normal", "urgent")),
            "text": fill(rng, *COMPLAINTS),
        }
        for time in times(rng, limit, 300)
    ]
    return json.dumps(tickets, ensure_ascii=False, indent=2)


def show_diff(target: str, limit: int) -> str:
    """Show the first `limit` lines that the release `target` changed."""
    rng = Random(f"diff {target} {limit}")

    def lines() -> Iterator[str]:
        while True:
            yield fill(rng, "--- a/{noun}/{verb}.py\n+++ b/{noun}/{verb}.py")
            yield fill(rng, "@@ -{small} +{small} @@ async def {verb}_{noun}(self, request):")
            for _ in range(rng.randint(4, 14)):
                yield f"{rng.choice('   ++-')}        {fill(rng, *STATEMENTS)}"

    return "\n".join(islice(lines(), limit))


def restart(target: str, limit: int) -> str:
    """Restart the service `target`, at most `limit` replicas at a time."""
    rng = Random(f"restart {target} {limit}")
    return f"{target}: {rng.randint(6, 24)} replicas ready after {rng.randint(20, 200)}s"


TOOLS: list[Callable[..., str]] = [
    read_logs,
    query_parcels,
    read_metric,
    search_tickets,
    show_diff,
    restart,
]
