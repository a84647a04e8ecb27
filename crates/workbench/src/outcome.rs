//! How a run ended, and assertions about it that show the whole run when they fail.

use std::fmt;
use std::process::ExitStatus;
use std::time::Duration;

/// The end of a [`Run`](crate::Run).
#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    /// The command line.
    pub command: String,
    /// The exit status.
    pub status: ExitStatus,
    /// Whether the program was ended at its time limit.
    pub timed_out: bool,
    /// The time from start to exit.
    pub elapsed: Duration,
    /// What it wrote to stdout.
    pub stdout: String,
    /// What it wrote to stderr.
    pub stderr: String,
}

impl Outcome {
    /// Whether the program ended by itself with status 0.
    pub fn succeeded(&self) -> bool {
        !self.timed_out && self.status.success()
    }

    /// The lines of stdout, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// Asserts `condition`; `expected` says in words what it means.
    #[track_caller]
    pub fn check(&self, condition: bool, expected: &str) -> &Outcome {
        assert!(condition, "expected {expected}, but {self}");
        self
    }

    /// Asserts status 0.
    #[track_caller]
    pub fn success(&self) -> &Outcome {
        self.check(self.succeeded(), "success")
    }

    /// Asserts that the program failed by itself, before the time limit.
    #[track_caller]
    pub fn failure(&self) -> &Outcome {
        self.check(!self.timed_out && !self.status.success(), "a failure")
    }

    /// Asserts the exit code.
    #[track_caller]
    pub fn code(&self, code: i32) -> &Outcome {
        self.check(!self.timed_out && self.status.code() == Some(code), &format!("exit code {code}"))
    }

    /// Asserts all of stdout.
    #[track_caller]
    pub fn stdout_is(&self, text: &str) -> &Outcome {
        self.check(self.stdout == text, &format!("stdout to be {text:?}"))
    }

    /// Asserts that stdout is exactly these lines, in any order.
    #[track_caller]
    pub fn lines_are(&self, lines: impl IntoIterator<Item: AsRef<str>>) -> &Outcome {
        let mut lines: Vec<_> = lines.into_iter().map(|line| line.as_ref().to_owned()).collect();
        lines.sort_unstable();
        self.check(self.sorted_lines() == lines, &format!("the lines {lines:?}"))
    }

    /// Asserts that stdout contains `text`.
    #[track_caller]
    pub fn stdout_has(&self, text: &str) -> &Outcome {
        self.check(self.stdout.contains(text), &format!("{text:?} on stdout"))
    }

    /// Asserts that stderr contains `text`.
    #[track_caller]
    pub fn stderr_has(&self, text: &str) -> &Outcome {
        self.check(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }

    /// Asserts that the standard error does not have `text`.
    #[track_caller]
    pub fn stderr_lacks(&self, text: &str) -> &Outcome {
        self.check(!self.stderr.contains(text), &format!("no {text:?} on stderr"))
    }

    /// Asserts that stderr is empty.
    #[track_caller]
    pub fn quiet(&self) -> &Outcome {
        self.check(self.stderr.is_empty(), "nothing on stderr")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 4000;
        let ending = if self.timed_out {
            "reached its time limit".into()
        } else {
            format!("ended with {}", self.status)
        };
        writeln!(f, "`{}` {ending} after {:.2?}", self.command, self.elapsed)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if text.len() > 2 * SHOWN {
                let (head, tail) =
                    (text.floor_char_boundary(SHOWN), text.ceil_char_boundary(text.len() - SHOWN));
                write!(f, "--- {name}\n{}\n[{} bytes more]\n{}", &text[..head], tail - head, &text[tail..])?;
            } else if !text.is_empty() {
                write!(f, "--- {name}\n{text}")?;
            }
        }
        Ok(())
    }
}
