#![allow(clippy::unwrap_used)]

mod envelopes;
mod gate;
mod requests;
mod tokens;

use fastrand::Rng;

/// Runs `check` on fixed seeds, and names the one that fails.
fn for_many_seeds(check: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    for seed in 0..2000 {
        let outcome = std::panic::catch_unwind(|| check(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "seed {seed} fails");
    }
}

/// Up to `most` pieces, many of which take more room as JSON or XML than they seem to.
fn awkward_text(rng: &mut Rng, most: usize) -> String {
    const PIECES: &[&str] = &[
        "a",
        "Z",
        "7",
        " ",
        "\"",
        "\\",
        "/",
        ":",
        "<",
        "&",
        "é",
        "界",
        "🦀",
        "\n",
        "\0",
        "\u{1b}[31m",
        "\u{7f}",
    ];
    let length = rng.usize(..=most) >> rng.u32(..4);
    (0..length).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}
