//! What each fuzz target checks. `tests/fuzz_seeds.rs` replays the seed corpus through this file.

use bodycut_fast::pack::{Pack, Packer};
use bodycut_fast::provider_body::Fast;
use bodycut_reference::pack::{Plain, Record, checksum, content_hash, varint};
use bodycut_reference::provider_body::Reference;
use bodycut_reference::{Body, Bytes, Cutter, Digest, Outcome, sd};
use bodycut_sim::kit::{InProcess, Level, Script, Subject, judge};

/// A few hundred bytes of records can stand for 256 MiB, which is legal and only slows the search.
const LONGEST_REBUILT: usize = 1 << 16;

/// A session of edits keeps every invariant in both tuned cutters.
pub fn body_cut(data: &[u8]) {
    // An input's length says little about its cost, so it is kept to a dozen or so moves.
    let script = Script::from_entropy(&data[..data.len().min(160)]);
    let subjects: [(&mut dyn Subject, _); 2] = [
        (&mut InProcess::new(Fast::default), Level::Exact),
        (&mut InProcess::new(Pack::default), Level::PACK),
    ];
    for (subject, level) in subjects {
        if let Err(failure) = judge(subject, level, &script) {
            panic!("{failure}");
        }
    }
}

/// Any file is read or refused, both readers agree on its lines, and both can cut on from them.
pub fn sd_reader(data: &[u8]) {
    // No mutation would keep a closing line's digest right, so a refused file's lines go on anyway.
    let data = Bytes::copy_from_slice(data);
    let lines = || data.split(|&byte| byte == b'\n').map(|line| data.slice_ref(line)).collect();
    let records =
        sd::File::parse("fuzzed", data.clone()).map_or_else(|_| lines(), |file| file.records);

    let (mut reference, mut fast) = (Reference::default(), Fast::default());
    for record in records {
        assert_eq!(reference.add(record.clone()), fast.add(record));
    }
    let entries =
        fast.ledger().entries().iter().map(|entry| (entry.id.clone(), entry.len, entry.digest));
    let mut last = b"{}".to_vec();
    for (id, len, digest) in entries.collect::<Vec<_>>() {
        if len > LONGEST_REBUILT {
            return;
        }
        let body = reference.rebuilt(&id);
        assert_eq!(body, fast.rebuilt(&id));
        if let Ok(body) = body {
            assert_eq!(Digest::of(&body), digest);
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
