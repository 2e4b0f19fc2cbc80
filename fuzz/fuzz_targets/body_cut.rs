#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| bodycut_fuzz::body_cut(data));

// libFuzzer records the operands of each comparison, to try them as input. This input is a list of
// edits, so bytes of bodies are no use to it, and recording them takes half of the time.
macro_rules! ignore {
    ($($hook:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $hook(_: u64, _: u64) {}
    )*};
}

ignore!(
    __wrap___sanitizer_cov_trace_cmp1,
    __wrap___sanitizer_cov_trace_cmp8,
    __wrap___sanitizer_cov_trace_const_cmp1,
    __wrap___sanitizer_cov_trace_const_cmp4,
    __wrap___sanitizer_cov_trace_const_cmp8,
    __wrap___sanitizer_cov_trace_switch
);
