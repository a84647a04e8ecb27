//! The timeline in the JSON form of the Trace Event Format, which Perfetto opens. `docs/diagnosing.md` describes it.

use std::io::{self, Write};

use tutti_params::report::json_string;

use super::JobProfile;
use crate::words;

/// Changes whenever a field goes, or means something else.
const VERSION: u32 = 1;

fn micros(nanos: u64) -> String {
    format!("{}.{:03}", nanos / 1000, nanos % 1000)
}

impl JobProfile {
    /// Writes the trace.
    pub fn write_trace(&self, out: &mut impl Write) -> io::Result<()> {
        let ((kept, calls), command) = (self.coverage(), json_string(&self.command));
        write!(out, r#"{{"otherData":{{"format":"tutti-trace","version":{VERSION},"command":{command},"#)?;
        write!(out, r#""calls":{calls},"kept":{kept}}},"displayTimeUnit":"ns","traceEvents":["#)?;
        let lines: Vec<_> =
            self.lines.values.iter().map(|(call, place)| (json_string(call), json_string(place))).collect();
        // Viewers take process 0 for the kernel's, and threads' numbers to be unique.
        let mut first_thread = self.members.len() + 1;
        for (process, member) in (1..).zip(&self.members) {
            let name = json_string(&format!("{} ({})", words::ranks([member.id]), member.host));
            let comma = if process == 1 { "" } else { "," };
            write!(
                out,
                "{comma}\n{{\"ph\":\"M\",\"pid\":{process},\"name\":\"process_name\",\"args\":{{\"name\":{name}}}}}"
            )?;
            let mut spans = member.profile.spans.clone();
            spans.sort_by_key(|span| span.start);
            for span in &spans {
                let (call, place) = &lines[self.line(member, span.site) as usize];
                let thread = if span.thread == 0 { process } else { first_thread + span.thread as usize };
                let (start, time) = (micros(member.delay + span.start), micros(span.time));
                write!(
                    out,
                    ",\n{{\"ph\":\"X\",\"pid\":{process},\"tid\":{thread},\"ts\":{start},\"dur\":{time},"
                )?;
                write!(out, r#""cat":"mpi","name":{call},"args":{{"site":{place},"bytes":{}"#, span.bytes)?;
                if let Some(name) = span.communicator {
                    write!(
                        out,
                        r#","communicator":{}"#,
                        json_string(self.name_table.text(member.translation.text(name)))
                    )?;
                }
                if let Some(peer) = span.peer {
                    write!(out, r#","peer":{peer}"#)?;
                }
                write!(out, "}}}}")?;
            }
            first_thread += spans.iter().map(|span| span.thread as usize).max().unwrap_or(0);
        }
        writeln!(out, "\n]}}")
    }
}
