use std::process::Command;

#[test]
fn the_demo_creates_updates_and_deletes_a_real_file() -> Result<(), Box<dyn std::error::Error>> {
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/../demo.sh");
    let output = Command::new(demo).env("STACKHAND", env!("CARGO_BIN_EXE_rust-worker")).output()?;
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout)?;
    let after =
        |label| text.lines().filter_map(|line| line.strip_prefix(label)).map(str::trim).collect::<Vec<_>>();
    assert_eq!(after("Data"), [r#"{"Words":1}"#, r#"{"Words":3}"#]);
    assert_eq!(after("On disk:"), ["Hello", "Hello once more", "nothing"]);
    Ok(())
}
