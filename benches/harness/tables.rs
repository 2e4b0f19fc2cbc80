//! The docs' tables, drawn from a record. A page asks for one with a pair of comments:
//! `<!-- table NAME -->` and `<!-- end -->`.

use serde_json::Value;

type Table = fn(&Value) -> String;

pub const TABLES: [(&str, Table); 22] = [
    ("machine", machine),
    ("cutting", cutting),
    ("everyday", everyday),
    ("teams", teams),
    ("sizes", sizes),
    ("pack", pack),
    ("peers", peers),
    ("provider-body", provider_body),
    ("commands", commands),
    ("scaling", scaling),
    ("flat", flat),
    ("overhead", overhead),
    ("resources", resources),
    ("throughput", throughput),
    ("captures", captures),
    ("fairness", fairness),
    ("search", search),
    ("proxy", proxy),
    ("streams", streams),
    ("postgres-rates", postgres_rates),
    ("postgres-turns", postgres_turns),
    ("postgres-tables", postgres_tables),
];

/// `page` with each of its tables drawn afresh.
pub fn redraw(page: &str, record: &Value) -> String {
    let mut pieces = page.split("<!-- table ");
    let front = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(front, |done, piece| {
        let ((name, _), (_, rest)) =
            (piece.split_once(" -->").unwrap(), piece.split_once("<!-- end -->").unwrap());
        let (_, table) = TABLES
            .iter()
            .find(|(known, _)| *known == name)
            .unwrap_or_else(|| panic!("there is no table {name}"));
        format!("{done}<!-- table {name} -->\n{}<!-- end -->{rest}", table(record))
    })
}

/// `headings` are separated by `|`, and those of numbers start with `>`.
fn markdown(headings: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rule = headings
        .split('|')
        .map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.to_owned())
        .collect();
    let lines = [
        headings.split('|').map(|heading| heading.trim_start_matches('>').to_owned()).collect(),
        rule,
    ]
    .into_iter()
    .chain(rows);
    lines.map(|cells: Vec<String>| format!("| {} |\n", cells.join(" | "))).collect()
}

fn rows<'a>(record: &'a Value, section: &str) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
    record[section].as_array().into_iter().flatten()
}

/// Three significant digits, or all those before the point.
fn figure(number: Option<f64>) -> String {
    let Some(number) = number else { return String::new() };
    if number.abs() < 99.95 && number.fract() != 0.0 {
        return format!(
            "{number:.*}",
            (2.0 - number.abs().log10().floor()).clamp(1.0, 4.0) as usize
        );
    }
    let digits = format!("{number:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

fn cell(value: &Value) -> String {
    value.as_str().map_or_else(|| figure(value.as_f64()), Into::into)
}

/// A table whose columns are members of a section's rows, separated by spaces in `keys`.
fn plain(record: &Value, section: &str, headings: &str, keys: &str) -> String {
    markdown(
        headings,
        rows(record, section).map(|row| keys.split(' ').map(|key| cell(&row[key])).collect()),
    )
}

fn ratio(above: &Value, below: &Value) -> Option<f64> {
    Some(above.as_f64()? / below.as_f64()?)
}

fn machine(record: &Value) -> String {
    let keys =
        ["date", "cpu", "cores", "memory_mb", "system", "bodycut", "rustc", "zstd", "sqlite"];
    markdown(
        "Date|CPU|>Cores|>Memory, MB|System|bodycut|Rust|zstd|SQLite",
        [keys.map(|key| cell(&record["machine"][key])).into()],
    )
}

fn sizes(record: &Value) -> String {
    let each = rows(record, "sizes").map(|row| {
        let against =
            |ours: &str, theirs: &str| [cell(&row[ours]), figure(ratio(&row[ours], &row[theirs]))];
        [
            [cell(&row["workload"]), cell(&row["wire"])],
            against("stored", "zstd_3"),
            against("compacted", "zstd_19"),
        ]
        .concat()
    });
    markdown(
        "Workload|>Wire bytes|>Store|>÷ zstd -3 --long|>After `compact`|>÷ zstd -19 --long",
        each,
    )
}

/// One workload's rows.
#[derive(Clone, Copy)]
struct Race<'a>(&'a [Value]);

impl<'a> Race<'a> {
    fn all(record: &'a Value) -> impl Iterator<Item = Self> {
        let rows = record["cutters"].as_array().map_or(&[][..], Vec::as_slice);
        rows.chunk_by(|a, b| a["workload"] == b["workload"]).map(Self)
    }

    fn name(self) -> String {
        cell(&self.0[0]["workload"])
    }

    fn of(self, contestant: &str) -> &'a Value {
        self.0.iter().find(|row| row["contestant"] == contestant).unwrap_or(&Value::Null)
    }

    fn fastest_peer(self) -> &'a Value {
        let speed = |row: &Value| row["mib_per_s"].as_f64().unwrap();
        self.0
            .iter()
            .filter(|row| row["is_peer"] == true)
            .max_by(|a, b| speed(a).total_cmp(&speed(b)))
            .unwrap()
    }

    fn times(self, ours: &str, theirs: &Value) -> String {
        figure(ratio(&self.of(ours)["mib_per_s"], &theirs["mib_per_s"]))
    }
}

fn pack(record: &Value) -> String {
    let row = |race: Race| {
        let (pack, peer) = (race.of("pack"), race.fastest_peer());
        vec![
            race.name(),
            cell(&pack["landed_pct"]),
            cell(&pack["mib_per_s"]),
            race.times("pack", peer),
            cell(&peer["contestant"]),
            cell(&pack["rebuild_mib_per_s"]),
        ]
    };
    markdown(
        "Workload|>Landed-%|>Cut, MiB/s|>× fastest peer|Which is|>Rebuild, MiB/s",
        Race::all(record).map(row),
    )
}

fn peers(record: &Value) -> String {
    const PEERS: [&str; 5] = ["zstd-per-body", "zstd-delta", "fastcdc", "zstd-3", "zstd-3-long"];
    let both = |row: &Value| format!("{}% · {}", cell(&row["landed_pct"]), cell(&row["mib_per_s"]));
    let races = Race::all(record).filter(|race| {
        !race.name().ends_with("summarise") && !race.name().ends_with("K-none")
            || Race::all(record).count() == 1
    });
    markdown(
        &format!("Workload|>{}", PEERS.join("|>")),
        races.map(|race| {
            [race.name()].into_iter().chain(PEERS.map(|peer| both(race.of(peer)))).collect()
        }),
    )
}

fn provider_body(record: &Value) -> String {
    let row = |race: Race| {
        let fast = race.of("fast");
        let [landed, speed, rebuild, allocated] =
            ["landed_pct", "mib_per_s", "rebuild_mib_per_s", "allocated_per_wire"]
                .map(|key| cell(&fast[key]));
        vec![
            race.name(),
            landed,
            speed,
            race.times("fast", race.of("sha-256")),
            race.times("fast", race.of("reference")),
            rebuild,
            allocated,
        ]
    };
    markdown(
        "Workload|>Landed-%|>Cut, MiB/s|>× SHA-256 pass|>× reference|>Rebuild, MiB/s|>Allocated ÷ wire",
        Race::all(record).map(row),
    )
}

fn commands(record: &Value) -> String {
    plain(
        record,
        "commands",
        "Input|Command|>ms|>Times as fast|As|>Peak MB",
        "input what ms times_as_fast against peak_mb",
    )
}

fn scaling(record: &Value) -> String {
    let headings =
        "Case|>How many|>Landed bytes per call|>Writing, ns per byte|>`verify`, ns per byte";
    plain(
        record,
        "scaling",
        headings,
        "case size bytes_per_call write_ns_per_byte verify_ns_per_byte",
    )
}

fn flat(record: &Value) -> String {
    plain(record, "flat", "What|>N|>At N|>At 10 N|Unit", "what n small large unit")
}

fn teams(record: &Value) -> String {
    let each = rows(record, "teams").map(|row| {
        let facts = ["team", "logs", "wire", "stored"].map(|key| cell(&row[key]));
        let pairs = [("stored", "zstd_3"), ("served", "zstd_3"), ("compacted", "zstd_19")];
        let ratios = pairs.map(|(ours, theirs)| figure(ratio(&row[ours], &row[theirs])));
        [&facts[..], &ratios].concat()
    });
    markdown(
        "Team|>Logs|>Archive bytes|>Store after `cut`|>÷ zstd -3|>In an idle server, ÷ zstd -3|>After `compact`, ÷ zstd -19",
        each,
    )
}

fn overhead(record: &Value) -> String {
    let headings = "Capture|>Body bytes|>Bare, median ns|>Recorded, median ns|>p90 ns|>Added ns|>A plain copy, ns|>All CPU, ns|>Stored bytes|>Queued bytes";
    plain(
        record,
        "overhead",
        headings,
        "mode body_bytes bare_median_ns median_ns p90_ns added_ns copy_ns cpu_ns stored_bytes queued_bytes",
    )
}

fn resources(record: &Value) -> String {
    plain(record, "resources", "What|>Figure|Unit", "what value unit")
}

fn throughput(record: &Value) -> String {
    let headings =
        "Transport|>Connections|>Request bytes|>MiB/s|>p50 ms|>p99 ms|>CPU s per GiB|>Peak MB";
    plain(
        record,
        "throughput",
        headings,
        "transport connections request_bytes mib_per_s p50_ms p99_ms cpu_s_per_gib peak_mb",
    )
}

fn captures(record: &Value) -> String {
    let headings =
        "Capture|>Calls|>Wire|>Of which bodies|>Bodies, landed|>Everything else, landed|>Landed-%";
    plain(
        record,
        "captures",
        headings,
        "capture calls wire bodies_wire bodies_landed else_landed landed_pct",
    )
}

fn fairness(record: &Value) -> String {
    let headings = "Bound|Arm|Population|Endpoint|>Served|>Refused|>Failed|>Not fired|>Served p50 ms|>Served p99 ms";
    plain(
        record,
        "fairness",
        headings,
        "bound arm population endpoint served refused failed not_fired served_p50_ms served_p99_ms",
    )
}

fn search(record: &Value) -> String {
    let each = rows(record, "search").map(|row| {
        let facts = ["team", "literal", "sessions", "ms", "list_ms"].map(|key| cell(&row[key]));
        let times = ["rg_ms", "zstd_rg_ms"].map(|peer| figure(ratio(&row[peer], &row["ms"])));
        [&facts[..], &times].concat()
    });
    markdown(
        "Team|Literal|>In sessions|>`grep`, ms|>`grep -l`, ms|>Times as fast as `rg`|>As `zstd -dc` into `rg`",
        each,
    )
}

fn proxy(record: &Value) -> String {
    let each = rows(record, "proxy").map(|row| {
        let mut cells = vec![cell(&row["request_bytes"]), cell(&row["answer"])];
        for key in ["p50_ms", "p99_ms", "per_s"] {
            cells.extend([cell(&row[key]), figure(ratio(&row[key], &row[format!("nginx_{key}")]))]);
        }
        cells
    });
    markdown(
        ">Request bytes|Answer|>Added p50, ms|>÷ nginx|>Added p99, ms|>÷ nginx|>Calls a second|>÷ nginx",
        each,
    )
}

fn streams(record: &Value) -> String {
    plain(
        record,
        "streams",
        ">Open streams|>Request bytes|>Peak MB",
        "streams request_bytes peak_mb",
    )
}

fn cutting(record: &Value) -> String {
    let megabytes = |bytes: &Value| figure(bytes.as_f64().map(|bytes| bytes / 1e6));
    let each = rows(record, "cutting").map(|row| {
        vec![
            cell(&row["input"]),
            megabytes(&row["wire"]),
            megabytes(&row["file"]),
            figure(ratio(&row["file"], &row["zstd_file"])),
            cell(&row["ms"]),
            cell(&row["times_as_fast"]),
        ]
    });
    markdown("Input|>MB|>Store, MB|>Size ÷ zstd's|>`cut`, ms|>Times as fast as zstd", each)
}

fn everyday(record: &Value) -> String {
    let all: Vec<_> = rows(record, "everyday").collect();
    let columns: Vec<_> = all.chunk_by(|a, b| a["column"] == b["column"]).collect();
    let mut headings = "Milliseconds".to_owned();
    for column in &columns {
        headings += &format!("|>{}", cell(&column[0]["column"]));
    }
    let first = columns.first().copied().unwrap_or_default();
    let line = |(at, row): (usize, &&Value)| {
        let times = columns.iter().map(|column| cell(&column[at]["ms"]));
        [cell(&row["what"])].into_iter().chain(times).collect()
    };
    markdown(&headings, first.iter().enumerate().map(line))
}

fn postgres_rates(record: &Value) -> String {
    plain(
        record,
        "postgres-rates",
        "Traffic|>SQLite, MiB/s|>PostgreSQL, MiB/s|>÷ SQLite|>1 ms away, MiB/s|>Round trips a commit|>Most for a read",
        "traffic sqlite_mib_per_s mib_per_s of_sqlite far_mib_per_s trips_per_commit most_trips_per_read",
    )
}

fn postgres_turns(record: &Value) -> String {
    plain(
        record,
        "postgres-turns",
        "Traffic|>One server, ms a request|>Two in turn|>Time ÷ one's|>Bytes ÷ one's|>Sessions",
        "traffic staying_ms alternating_ms time bytes sessions",
    )
}

fn postgres_tables(record: &Value) -> String {
    plain(
        record,
        "postgres-tables",
        "Logs|Kept by|>Calls a second|>Disk, MB|>Without dead rows|>Log, MB|>Log, MB a GiB|>Database CPU, s a GiB",
        "team what calls_per_s disk_mb live_mb log_mb log_mb_per_gib cpu_s_per_gib",
    )
}
