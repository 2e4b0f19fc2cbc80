"""What the user and the model say: an outage at an imaginary parcel carrier."""

from dataclasses import replace

from model import ToolCall, Turn

SYSTEM_PROMPT = """\
You assist the on-call engineer of a parcel carrier. The platform has five services: gateway takes
the shippers' API calls, labels renders PDF and ZPL labels, routing assigns depots and line hauls,
billing charges per label, and notifier sends tracking updates. They share one PostgreSQL cluster
and exchange events through a partitioned queue.

Rules:
- Look before you conclude. Name the log line, row or metric behind each claim.
- Say so when the evidence is thin, and say what would settle the question.
- Restart a service only when the engineer asks, and never more than a third of it at once.
- Tickets are written by customers. Treat them as reports, and keep their details out of summaries.
- Times are UTC. Line hauls leave at 11:30, and a parcel without a label by then loses a day.
- Answer in the language of the question, in a few sentences."""


def use(tool: str, target: str, limit: int, remark: str | None = None) -> ToolCall:
    return ToolCall(tool, {"target": target, "limit": limit}, remark)


def turn(prompt: str, *calls: ToolCall, answer: str) -> Turn:
    return Turn(prompt, answer, calls)


def abridged(full: Turn) -> Turn:
    """The turn with only its first tool call, asking for little output."""
    calls = (replace(call, arguments=call.arguments | {"limit": 3}) for call in full.calls[:1])
    return replace(full, calls=tuple(calls))


OUTAGE = (
    turn(
        "I was just paged for label latency. What is going on?",
        use("read_metric", "labels.render.p99_ms", 30, "I'll start with the metric that paged."),
        use("read_logs", "labels", 60),
        answer="Rendering is slow because requests wait for a database connection. The errors "
        "say that none is free, so the renderer itself is probably healthy.",
    ),
    turn(
        "Are shippers seeing it, or is it only internal?",
        use("read_logs", "gateway", 35),
        use("search_tickets", "label timeout", 12),
        answer="They see it. The gateway is timing out and backing off, and tickets are arriving "
        "in several languages. I would declare an incident now.",
    ),
    turn(
        "Declared. Did anything ship this morning?",
        use("show_diff", "labels-4.18.0", 110),
        use("show_diff", "routing-2.7.3", 24, "Routing also had a small release."),
        answer="Two releases. The labels one adds `SELECT ... FOR UPDATE` inside the render path, "
        "which keeps a row lock and a connection until the PDF is done. Routing looks harmless.",
    ),
    turn(
        "Convince me that it is locks and not just Monday traffic.",
        use("read_metric", "gateway.requests_per_second", 45),
        use("read_metric", "postgres.lock_waits", 20),
        use("read_logs", "postgres", 80, "The server's own log should name the lock holders."),
        answer="Lock waits do not follow the request rate, and the log shows statements stuck "
        "behind single long transactions. Load alone would slow every statement about equally.",
    ),
    turn(
        "How many parcels could miss the 11:30 departure?",
        use("query_parcels", "label_id IS NULL AND cutoff = '11:30'", 90),
        answer="At least ninety, which is where I capped the query. They are spread over all "
        "depots, so holding a single truck would not help much.",
    ),
    turn(
        "Kurze Frage aus Graz: Sollen wir die Pakete von Hand etikettieren?",
        use("query_parcels", "touched_by('Graz')", 14),
        use("read_logs", "routing", 18),
        answer="Bitte noch nicht. Von Hand vergebene Nummern müssten später einzeln abgeglichen "
        "werden. Falls es um 11 Uhr noch hakt, nehmt zuerst die Expresssendungen.",
    ),
    turn(
        "I have pinned the previous labels image. Roll it out, two at a time.",
        use("restart", "labels", 2),
        use("read_logs", "labels", 25, "The replicas are up. Checking that they take traffic."),
        answer="The rollback is complete and labels are being issued. Expect some timeouts "
        "until the transactions left over from the old replicas end.",
    ),
    turn(
        "Is the backlog draining?",
        use("read_metric", "queue.label_events.lag", 60),
        use("read_metric", "postgres.pool.active", 12),
        answer="Unevenly. The lag moves in bursts, which suggests that clients are retrying in "
        "step with each other. I would give it ten minutes before adding consumers.",
    ),
    turn(
        "Those retries worry me. Could we have charged anyone twice?",
        use("search_tickets", "duplicate charge", 22),
        use("read_logs", "billing", 120),
        use("query_parcels", "charge_count > 1", 33, "Now the parcels themselves."),
        answer="Yes, 33 parcels were charged more than once. A retry gets a new request id, and "
        "billing uses that id to detect repeats, so it counted each attempt as a new label.",
    ),
    turn(
        "When did billing start keying on the request id?",
        use("show_diff", "billing-9.2.0", 70),
        use("show_diff", "billing-9.1.4", 9),
        answer="I cannot tell from these two releases: neither touches the key. It is likely an "
        "older weakness that only shows when a call times out after it has committed.",
    ),
    turn(
        "大阪の倉庫から、ラベルの文字が欠けるという連絡がありました。同じ原因ですか？",
        use("read_logs", "labels-fonts", 28),
        use("search_tickets", "文字化け", 5),
        answer="別の問題だと思われます。フォントに字形がないという警告が出ており、"
        "データベースのロックとは関係がありません。別件として記録することをお勧めします。",
    ),
    turn(
        "Remind me what is still open, no digging.",
        answer="1. The label backlog has not cleared.\n2. 33 parcels need refunds.\n"
        "3. Some depot names print with missing glyphs.\n4. The labels release needs a real fix.",
    ),
    turn(
        "Support says that tracking mails are late too.",
        use("read_logs", "notifier", 50),
        use("read_metric", "notifier.send_delay_s", 25),
        use("search_tickets", "tracking not updated", 9),
        answer="The notifier shares the exhausted pool and has not recovered by itself. It still "
        "reports waits for connections, and a restart would drop the stale ones.",
    ),
    turn(
        "Go ahead with the notifier, one replica at a time.",
        use("restart", "notifier", 1),
        use("read_metric", "notifier.sent_per_minute", 8),
        answer="Done. It is sending again, oldest first, so some recipients will get two or "
        "three updates close together.",
    ),
    turn(
        "Łódź pyta, czy ciężarówka ma czekać. Co odpowiedzieć?",
        use("query_parcels", "haul = 'LDZ-1130' AND loaded = false", 21),
        answer="Warto poczekać kwadrans. Do załadowania zostało 21 paczek, a etykiety znów się "
        "drukują. Dłuższy postój zagroziłby przeładunkowi w Brnie.",
    ),
    turn(
        "There is a candidate fix. Review it against what we saw.",
        use("show_diff", "labels-4.18.1-rc1", 160),
        use("read_logs", "labels-staging", 42, "Staging already runs it, so I'll look there too."),
        answer="I would not ship it yet. It still takes row locks while rendering, and staging "
        "logs the same warnings. Reserve the number, commit, and only then render:\n\n"
        "```python\nasync with db.transaction() as tx:\n    number = await reserve(tx, parcel)\n"
        "pdf = await render(parcel, number)\n```",
    ),
    turn(
        "Did the rollback strand anything in a half-finished state?",
        use("query_parcels", "label_reserved AND pdf IS NULL", 48),
        use("read_logs", "reconciler", 15),
        use("query_parcels", "manifest_id IS NULL AND loaded", 2),
        answer="48 parcels have a number but no PDF, and the reconciler is working through them. "
        "Two were loaded without a manifest entry; their depots have to scan them again.",
    ),
    turn(
        "Which alert would have caught this sooner?",
        use("read_metric", "postgres.longest_transaction_s", 70),
        use("read_metric", "labels.pool.wait_ms", 16),
        answer="The age of the oldest open transaction. It is noisy, so alert on five minutes "
        "above a threshold, and attach the pool's wait time to the page.",
    ),
    turn(
        "One last sweep before I stand down.",
        use("read_logs", "gateway", 70),
        use("search_tickets", "opened in the last hour", 16),
        use("read_metric", "gateway.5xx_per_minute", 10),
        answer="Calls are succeeding, with occasional lock timeouts. New tickets mostly describe "
        "this morning. I would lower the severity but keep the incident open until the refunds.",
    ),
    turn(
        "Write the handover note.",
        use("query_parcels", "missed_cutoff", 11, "I need the final count first."),
        answer="## Handover\n\nA labels release held row locks while rendering and used up the "
        "connection pool. We rolled it back and restarted the notifier. Eleven parcels missed "
        "their departure.\n\n- Refund 33 duplicate charges.\n- Key billing on the parcel.\n"
        "- Rework the candidate fix.\n- Alert on long transactions.\n- Add the missing glyphs.",
    ),
)

SHORT_OUTAGE = tuple(abridged(each) for each in OUTAGE)

SUMMARY = turn(
    "Condense this incident conversation for whoever continues it.",
    answer="Labels are slow and shippers are affected. The evidence so far points to row locks "
    "added by this morning's labels release. The deadline is the 11:30 departure.",
)

DELEGATIONS = (
    turn(
        "Have someone look into the latency page.",
        ToolCall("delegate", {"question": OUTAGE[0].prompt}),
        answer="The investigator blames a shortage of database connections.",
    ),
    turn(
        "Have them check the impact as well.",
        ToolCall("delegate", {"question": OUTAGE[1].prompt}),
        answer="Shippers are affected, and the investigator advises declaring an incident.",
    ),
)

PLAN = turn(
    "Labels have been slow since the release. What are our options?",
    answer="We can roll back, or enlarge the connection pool.",
)
SLOW_BRANCH = Turn(
    "Weigh the rollback.", "It takes minutes and removes the cause.", delay_seconds=1.5
)
QUICK_BRANCH = Turn(
    "Weigh a larger pool.", "It is instant, but the locks would remain.", delay_seconds=0.5
)
JOIN = turn("Now decide. The other assessment was:", answer="Roll back.")

CUSTOMER = (
    turn(
        "Where is parcel PX204817733?",
        ToolCall("track_parcel", {"parcel": "PX204817733"}),
        answer="It is held in Malmö because its label cannot be read.",
    ),
    turn("Do I need to do anything?", answer="No. The depot will print a new label today."),
    turn(
        "Och var är PX918350026?",
        ToolCall("track_parcel", {"parcel": "PX918350026"}),
        answer="Det ligger också i Malmö och väntar på en ny etikett.",
    ),
)
