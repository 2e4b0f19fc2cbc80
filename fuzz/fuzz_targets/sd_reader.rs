#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| bodycut_fuzz::sd_reader(data));
