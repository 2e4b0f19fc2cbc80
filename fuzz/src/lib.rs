//! What each fuzz target checks. `tests/fuzz_seeds.rs` replays the seed corpus through this file.

use std::sync::{Arc, LazyLock};

use bodycut_calls::Calls;
use bodycut_calls::langsmith::Run;
use bodycut_calls::langsmith::wire::{self, Arrival, Route};
use bodycut_calls::otlp::{Encoding, Export, Signal};
use bodycut_fast::pack::{Pack, Packer};
use bodycut_fast::provider_body::Fast;
use bodycut_prompt::chat;
use bodycut_prompt::history::Counts;
use bodycut_prompt::search::{Pattern, Searcher, Syntax};
use bodycut_prompt::{BodyKind, Cache, Context, Detail, Diff, Parser, Prompt, Response, Text};
use bodycut_reference::pack::{Plain, Record, checksum, content_hash, varint};
use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Added, Body, Bytes, Cutter, Outcome, sd};
use bodycut_sim::kit::{InProcess, Level, Script, judge_once};
use bodycut_store::Store;

/// A few hundred bytes of records can stand for 256 MiB, which is legal and only slows the search.
const LONGEST_REBUILT: usize = 1 << 16;

/// Room for two bodies that can be copied, and for enough to pass the depth limit.
const SHORT_SESSION: usize = 9_500;
const LONG_SESSION: usize = 170_000;

/// The session that an input of [`body_cut`] stands for. Its first byte picks the cutter.
///
/// A fuzzer favours inputs that do more, and so slows itself down. A hash decides which few get a
/// long session, since no mutation can steer that.
pub fn edited_session(data: &[u8]) -> Script {
    let is_long = content_hash(data).is_multiple_of(64);
    let room = if is_long { LONG_SESSION } else { SHORT_SESSION };
    Script::from_entropy(data.get(1..data.len().min(160)).unwrap_or_default(), room)
}

/// A session of edits keeps the invariants in one of the tuned cutters.
pub fn body_cut(data: &[u8]) {
    let script = edited_session(data);
    let verdict = if data.first().is_none_or(|byte| byte.is_multiple_of(2)) {
        judge_once(&mut InProcess::new(Fast::default), Level::Exact, &script)
    } else {
        judge_once(&mut InProcess::new(Pack::default), Level::PACK, &script)
    };
    if let Err(failure) = verdict {
        panic!("{failure}");
    }
}

/// Any file is read or refused, a record that lands nothing leaves no trace, and both cutters go on
/// alike from the rest.
pub fn sd_reader(data: &[u8]) {
    // No mutation would keep a closing line's digest right, so a refused file's lines go on anyway.
    let data = Bytes::copy_from_slice(data);
    let lines = || data.split(|&byte| byte == b'\n').map(|line| data.slice_ref(line)).collect();
    let records =
        sd::File::parse("fuzzed", data.clone()).map_or_else(|_| lines(), |file| file.records);

    // The reference meets every line, and the tuned cutter only those that were new.
    let (mut reference, mut fast) = (Reference::default(), Fast::default());
    for record in records {
        if reference.add(record.clone()) == Ok(Added::New) {
            assert_eq!(fast.add(record), Ok(Added::New));
        }
    }
    let entries = fast.ledger().entries().iter().map(|entry| (entry.id.clone(), entry.len));
    let mut last = b"{}".to_vec();
    for (id, len) in entries.collect::<Vec<_>>() {
        if len > LONGEST_REBUILT {
            return;
        }
        let body = reference.rebuilt(&id);
        assert_eq!(body, fast.rebuilt(&id));
        if let Ok(body) = body {
            last = body;
        }
    }
    let next = Body::request("next", &last);
    let outcome = reference.cut(&next);
    assert_eq!(outcome, fast.cut(&next));
    if let Ok(Outcome::Landed(_)) = outcome {
        assert_eq!(fast.rebuilt("next"), Ok(last));
    }
}

/// The tuned `pack/1` decoder agrees with the plain one on any records, and can cut on from them.
pub fn pack_decoder(mut data: &[u8]) {
    let (mut plain, mut tuned, mut signer) = (Plain::default(), Pack::default(), Packer::default());
    let (mut ids, mut body) = (Vec::new(), Vec::new());
    while let Some(bytes) = varint::read_bytes(&mut data) {
        let Ok(mut record) = Record::parse(bytes) else { continue };
        // No mutation would keep a checksum right, so records get the one that the tuned walk gives.
        let place = signer.index().bodies();
        let is_signed = !ids.contains(&record.id) && signer.add(&record.ops, record.new).is_some();
        if is_signed {
            let len = signer.index().body_len(place);
            if len > LONGEST_REBUILT {
                return;
            }
            signer.read(place, 0..len, &mut body);
            record.checksum = checksum(record.id, content_hash(&body));
            ids.push(record.id);
        }
        let signed = Bytes::from(record.to_bytes());
        assert_eq!(plain.add(signed.clone()), tuned.add(signed));
        assert_eq!(plain.rebuilt(record.id), tuned.rebuilt(record.id));
        assert!(!is_signed || plain.rebuilt(record.id).as_ref() == Ok(&body));
    }
    body.extend(data);
    if let Ok(Outcome::Landed(record)) = tuned.cut(&Body::request("next", &body)) {
        plain.add(record).unwrap();
        assert_eq!(plain.rebuilt("next"), Ok(body));
    }
}

/// Any request decodes into parts that are its own bytes, and any inputs can be read and compared.
pub fn request_decoder(data: &[u8]) {
    let routes = [
        Route::Multipart("multipart/form-data; boundary=B".into()),
        Route::Batch,
        Route::Post,
        Route::Patch("r".into()),
    ];
    let (mut parser, mut prompts) = (Parser::default(), Vec::new());
    for route in routes {
        let Ok(delivery) = wire::decode(&route, Bytes::copy_from_slice(data)) else { continue };
        for arrival in delivery.arrivals.into_iter().take(8) {
            let mut envelope = Vec::new();
            arrival.write_envelope(&mut envelope);
            let text = Text::whole(&envelope);
            let opened =
                Arrival::from_envelope(arrival.op, &arrival.run, text, envelope.len(), |_| true);
            assert_eq!(opened.unwrap().parts, arrival.parts);
            let run = Run::of(&arrival);
            let shape = Run::of(&arrival.without_content());
            assert_eq!(
                (run.status(), run.start, &run.thread, &run.run_type),
                (shape.status(), shape.start, &shape.thread, &shape.run_type)
            );
            read_response(&Response::new(arrival.part("outputs").bytes().into()));
            let parameters = arrival.part("extra").bytes().into();
            let context = Arc::new(Context { parameters, ..Context::default() });

            // A body in pieces reads as it does whole, also when it has been seen before.
            let inputs = arrival.part("inputs").bytes();
            let whole = parser.prompt(inputs.into(), Some(&context));
            let spans = [0..inputs.len() / 3, inputs.len() / 3..inputs.len()];
            let pieces = Text::pooled(prompts.len(), inputs, &spans);
            for _ in 0..2 {
                let outline = parser.outline(pieces, Some(&context));
                assert_eq!(outline.is_some(), whole.is_some());
                if let (Some(outline), Some(whole)) = (outline, &whole) {
                    let again = Prompt::new(outline.into(), |range| pieces.slice(range));
                    assert_eq!(again.len(), whole.len());
                    whole.response().iter().for_each(read_response);
                }
            }
            BodyKind::of(pieces);
            prompts.push(whole);
        }
    }
    let prompts: Vec<_> = prompts.iter().flatten().collect();
    for prompt in &prompts {
        chat::Reader::default().messages(prompt);
        prompt.settings().tools.iter().for_each(|tool| drop(chat::tool(tool)));
    }
    for (before, after) in prompts.iter().zip(prompts.iter().skip(1)) {
        let diff = Diff::new(before, after, Detail::Brief);
        let Counts { kept, dropped, changed, added } = diff.counts();
        assert_eq!(kept + changed + added, after.len());
        assert!(kept + changed + dropped == before.len() || after.is_partial());
        assert_eq!(diff.changes(0).count(), diff.change_count());
        assert!(Cache::between(before, after) != Cache::Holds || before.len() <= after.len());
    }
}

/// Any bytes read as a response, and so does any front of them. They can be searched too.
pub fn stream_reader(data: &[u8]) {
    let front = &data[..content_hash(data) as usize % (data.len() + 1)];
    for bytes in [data, front] {
        let response = Response::new(bytes.into());
        assert!(!response.is_cut_short() || response.error().is_some());
        read_response(&response);
        chat::answers(&response);
    }
    // Whatever it is taken for, a word at its end is found.
    static WORD: LazyLock<Pattern> =
        LazyLock::new(|| Pattern::new("zq9", Syntax::default()).unwrap());
    let marked = [data, b" zq9"].concat();
    assert!(!Searcher::new(&WORD).search(Text::whole(&marked), 0..marked.len(), "").is_empty());
}

/// Any export is refused, or lands and can be read. Sending it again adds no call.
pub fn otlp_reader(data: &[u8]) {
    let Some((&kind, body)) = data.split_first() else { return };
    let signal = if kind & 1 == 0 { Signal::Traces } else { Signal::Logs };
    let encoding = if kind & 2 == 0 { Encoding::Protobuf } else { Encoding::Json };
    let decode = || Export::decode(signal, encoding, Bytes::copy_from_slice(body));
    if decode().is_err() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("fuzzed.db")).unwrap();
    let mut land_and_read = || {
        store.write(|batch| decode().unwrap().land(batch, true)).unwrap();
        let mut count = 0;
        for session in store.sessions().unwrap() {
            let mut calls = Calls::open(store.session(&session.name).unwrap()).unwrap();
            count += calls.overview().unwrap().calls;
            for index in 0..calls.len() {
                calls.prompt(index, &mut Parser::default()).unwrap();
                calls.answer(index).unwrap().iter().for_each(read_response);
            }
        }
        count
    };
    assert_eq!(land_and_read(), land_and_read());
}

fn read_response(response: &Response) {
    response
        .messages()
        .iter()
        .flat_map(|message| &message.blocks)
        .for_each(|block| _ = block.shown());
    let _ = (
        response.id(),
        response.model(),
        response.usage(),
        response.finish_reason(),
        response.error(),
    );
}
