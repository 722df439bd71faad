//! A program on a pseudo-terminal, used as a person would use it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{lock, wait};

/// A terminal of 24 rows and 80 columns with one program on it. Dropping it kills the program.
pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    /// Starts `command` on a new terminal.
    pub fn open(command: &Command) -> Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags)?);
        unlockpt(&keyboard)?;
        tcsetwinsize(&keyboard, size(24, 80))?;
        let device = ioctl_tiocgptpeer(&keyboard, flags)?;

        // Only a controlling terminal tells its program that its size has changed.
        let child = Command::new("setsid")
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args())
            .envs(
                command
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .stdin(device.try_clone()?)
            .stdout(device.try_clone()?)
            .stderr(device)
            .spawn()
            .context("start setsid")?;

        let screen = Arc::new(Mutex::new(Vec::new()));
        let mut output = keyboard.try_clone()?;
        let shown = Arc::clone(&screen);
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                lock(&shown).extend_from_slice(&chunk[..length]);
            }
        });
        Ok(Self {
            child,
            keyboard,
            screen,
        })
    }

    /// Everything that has been shown.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&lock(&self.screen)).into_owned()
    }

    /// Types `line` and presses Enter.
    pub fn enter(&self, line: &str) -> Result<()> {
        self.press(&format!("{line}\n"))
    }

    /// Types these keys.
    pub fn press(&self, keys: &str) -> Result<()> {
        Ok((&self.keyboard).write_all(keys.as_bytes())?)
    }

    /// Waits until `text` has been shown.
    #[track_caller]
    pub fn shows(&self, text: &str) -> Result<()> {
        wait::until_contains(text, || Ok(self.screen())).map(drop)
    }

    /// Types `question` until `answer` is shown, since what is typed before a session is connected
    /// may be lost.
    #[track_caller]
    pub fn ask(&self, question: &str, answer: &str) -> Result<()> {
        wait::until_contains(answer, || self.enter(question).map(|()| self.screen())).map(drop)
    }

    /// Changes the size of the window.
    pub fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        Ok(tcsetwinsize(&self.keyboard, size(rows, columns))?)
    }

    /// Waits for the program to end, and returns its exit code.
    #[track_caller]
    pub fn wait(&mut self) -> Result<Option<i32>> {
        wait::retry("the program on the terminal to end", || {
            Ok(self
                .child
                .try_wait()?
                .with_context(|| format!("it shows {:?}", self.screen()))?
                .code())
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}
