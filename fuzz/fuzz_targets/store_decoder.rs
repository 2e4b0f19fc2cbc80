#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| bodycut_store::check_decoders(data));
