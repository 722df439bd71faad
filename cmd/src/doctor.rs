//! `podsyncer doctor`.

use anyhow::{Result, ensure};
use syncer::inspect::{self, Finding, Verdict};
use translate::shaping::Shaping;

use crate::output::printable;
use crate::run::Flags;

pub fn run(flags: Flags, shaping: Shaping) -> Result<()> {
    let (options, mut failures) = (flags.options(shaping)?, 0);
    let report = |Finding { check, seen, verdict }| {
        let (word, fix) = match verdict {
            Verdict::Ok => ("ok", None),
            Verdict::Warning(advice) => ("warn", Some(advice)),
            Verdict::Failure(fix) => {
                failures += 1;
                ("FAIL", Some(fix))
            }
        };
        println!("{word:<5} {check}: {}", printable(&seen));
        if let Some(fix) = fix {
            println!("      fix: {}", printable(&fix));
        }
    };
    crate::block_on(async {
        inspect::doctor(&options, report).await;
        Ok(())
    })?;
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}
