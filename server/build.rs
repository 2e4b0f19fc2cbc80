//! The page is part of the binary, so a change to it must rebuild that.

fn main() {
    println!("cargo::rerun-if-changed=page");
}
