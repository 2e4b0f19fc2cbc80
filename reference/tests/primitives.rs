//! Small primitives against independent oracles. Each run draws the same cases.

use bodycut_reference::Digest;
use bodycut_reference::json::{self, Spelling};
use bodycut_reference::pack::{self, varint};
use bodycut_reference::provider_body::Chain;
use quickcheck::{Gen, QuickCheck, Testable};

fn check(property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(60, 1)).tests(2000).quickcheck(property);
}

#[test]
fn both_spellings_read_back() {
    fn property(text: String) -> bool {
        [Spelling::Plain, Spelling::Guarded].iter().map(|spelling| spelling.quote(&text)).all(
            |token| {
                serde_json::from_str::<String>(&token).unwrap() == text
                    && json::unquote(&token) == text
            },
        )
    }
    check(property as fn(_) -> _);
}

#[test]
fn escaped_code_units_decode_as_lossy_utf16() {
    fn property(units: Vec<(u16, bool)>) -> bool {
        let units: Vec<_> = units
            .iter()
            .map(|&(unit, is_surrogate)| if is_surrogate { 0xd800 + unit % 0x800 } else { unit })
            .collect();
        let escapes: String = units.iter().map(|unit| format!("\\u{unit:04X}")).collect();
        json::unquote(&format!("\"{escapes}\"")) == String::from_utf16_lossy(&units)
    }
    check(property as fn(_) -> _);
}

#[test]
fn tokens_of_pretty_json_join_to_compact_json() {
    fn property(value: Vec<(String, Vec<Option<i64>>)>) -> bool {
        let pretty = serde_json::to_string_pretty(&value).unwrap();
        let joined: String = json::tokens(pretty.as_bytes()).map(|range| &pretty[range]).collect();
        joined == serde_json::to_string(&value).unwrap()
            && json::nesting(pretty.as_bytes()) == if value.is_empty() { 1 } else { 3 }
    }
    check(property as fn(_) -> _);
}

#[test]
fn a_chain_name_ignores_order_spacing_and_cache_markers() {
    fn property(text: String) -> bool {
        let (plain, guarded) = (Spelling::Plain.quote(&text), Spelling::Guarded.quote(&text));
        let marked = format!(
            r#"{{ "role":"user", "content":[{{"text":{plain},"cache_control":1,"type":"text"}}] }}"#
        );
        Chain::of(marked.as_bytes())
            == Digest::of(format!(r#"{{"content":{guarded},"role":"user"}}"#).as_bytes()).into()
    }
    check(property as fn(_) -> _);
}

#[test]
fn pieces_hash_as_their_whole() {
    fn property(pieces: Vec<Vec<u8>>) -> bool {
        pack::content_hash_of(pieces.iter().map(Vec::as_slice))
            == pack::content_hash(&pieces.concat())
    }
    check(property as fn(_) -> _);
    assert_eq!(pack::content_hash(b""), 0x2d06_8005_38d3_94c2, "the published XXH3-64 of no bytes");
}

#[test]
fn varints_read_back_and_end_where_they_should() {
    fn property(number: i64, shift: u8) -> bool {
        let (number, mut bytes) = (number >> (1 + shift % 63), Vec::new());
        varint::write_signed(number, &mut bytes);
        let is_torn = |len| varint::read_signed(&mut &bytes[..len]).is_none();
        varint::read_signed(&mut &bytes[..]) == Some(number) && (0..bytes.len()).all(is_torn)
    }
    check(property as fn(_, _) -> _);
    assert_eq!(varint::read(&mut &[0xac, 0x02][..]), Some(300));
    assert_eq!(varint::read(&mut &[[0x80; 9], [0; 9]].concat()[..]), None);
}

#[test]
fn a_digest_has_one_spelling() {
    let digest = Digest::of(b"abc");
    assert!(digest.to_string().starts_with("ba7816bf8f01cfea"));
    assert_eq!(Digest::parse(&digest.to_string()), Some(digest));
    assert_eq!(Digest::parse(&digest.to_string().to_uppercase()), None);
    assert_eq!(Digest::parse("ba78"), None);
}
