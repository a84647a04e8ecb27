//! Damaged settings files, values, and variables from the launcher.

use std::path::Path;

use tutti_fuzz::Fuzzer;

use crate::{Component, Kind, Source, file, handover, text};

#[test]
fn settings_files() {
    let samples = [
        "\u{feff}# a comment\r\nbtl = tcp, self # another\r\nlaunch_agent = \"ssh -p 22\"\n",
        "--mca btl ^ofi -mca a 'b c'\n-x PATH=“/a b”\nname=it's\n",
    ];
    Fuzzer::new(samples)
        .run(|bytes| file::parse(Path::new("tune"), &text::decode(bytes), Source::TuneFile).is_ok());
}

#[test]
fn a_value_that_is_accepted_prints_as_itself() {
    static COMPONENTS: [Component; 2] = [Component::new("sm", 2, ""), Component::new("tcp", 1, "")];
    let kinds = [
        Kind::Flag { default: true },
        Kind::Integer { default: 0, min: i64::MIN, max: i64::MAX },
        Kind::Size { default: 0, min: 0, max: usize::MAX },
        Kind::List { choices: &["all", "file"] },
        Kind::Components(&COMPONENTS),
    ];
    Fuzzer::new(["Yes", "-12", "0x1000", "4 KiB", "16t", "all, file", "^sm,tcp"]).run_on_text(|text| {
        let values = kinds.iter().filter_map(|kind| Some((kind, kind.parse("name", text).ok()?)));
        values.map(|(kind, value)| assert_eq!(kind.parse("name", &value.to_string()), Ok(value))).count() > 0
    });
}

#[test]
fn records_from_the_launcher() {
    let assignment = crate::source::Assignment::new("btl", "a:b; 5%", Source::TuneFile("/a b:3".into()));
    Fuzzer::new([handover::encode(&assignment, true)]).run_on_text(|record| handover::decode(record).is_ok());
}
