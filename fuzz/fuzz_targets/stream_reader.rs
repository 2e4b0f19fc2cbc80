#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| bodycut_fuzz::stream_reader(data));
