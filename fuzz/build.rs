//! Sends `body_cut`'s comparison hooks to the empty ones in its own source.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        for hook in ["cmp1", "cmp8", "const_cmp1", "const_cmp4", "const_cmp8", "switch"] {
            println!("cargo::rustc-link-arg-bin=body_cut=-Wl,--wrap=__sanitizer_cov_trace_{hook}");
        }
    }
}
