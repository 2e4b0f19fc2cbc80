#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| bodycut_fuzz::otlp_reader(data));
