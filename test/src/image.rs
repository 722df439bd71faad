//! Container images made of the machine's own programs, so that the lab needs no registry.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use crate::Sandbox;
use crate::command::{Run, sha256};
use crate::tools::catalog;

/// The image that tests and the demo run: busybox and curl.
pub const IMAGE: &str = "lab.test/toolbox:1";

/// An image with an HTTP server at `/bin/httpd`, and no shell.
pub const DISTROLESS: &str = "lab.test/distroless:1";

/// The same, with the user 4321, which only the image names. Its one other
/// program is `/bin/id`, which prints `the image's own`.
pub const NONROOT: &str = "lab.test/nonroot:1";

/// An image being put together.
pub struct Image {
    directory: PathBuf,
    root: PathBuf,
    user: &'static str,
}

impl Image {
    /// Begins an image with no files.
    pub fn empty(sandbox: &Sandbox) -> Result<Self> {
        let directory = sandbox.state(&format!("image-{:08x}", fastrand::u32(..)))?;
        let root = directory.join("root");
        for (name, mode) in [("", 0o755), ("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)] {
            fs::create_dir(root.join(name))?;
            fs::set_permissions(root.join(name), Permissions::from_mode(mode))?;
        }
        Ok(Self {
            directory,
            root,
            user: "",
        })
    }

    /// Begins an image with busybox's shell and utilities in `/bin`.
    pub fn busybox(sandbox: &Sandbox) -> Result<Self> {
        Self::empty(sandbox)?.with_busybox(sandbox, "bin")
    }

    /// Adds busybox to a directory, with a link for each of its programs.
    pub fn with_busybox(self, sandbox: &Sandbox, directory: &str) -> Result<Self> {
        let busybox = sandbox.tool(&catalog::busybox())?.join("busybox");
        let image = self.program(&busybox, &format!("/{directory}/busybox"))?;
        let applets = Command::new(&busybox).arg("--list").read()?;
        for applet in applets.lines().filter(|&applet| applet != "busybox") {
            symlink("busybox", image.root.join(directory).join(applet))?;
        }
        Ok(image)
    }

    /// The files of [`DISTROLESS`]. busybox acts as whichever applet it is named after.
    pub fn distroless(sandbox: &Sandbox) -> Result<Self> {
        let image = Self::empty(sandbox)?;
        fs::create_dir(image.root.join("www"))?;
        fs::write(image.root.join("www/index.html"), "from the image\n")?;
        image.program(
            &sandbox.tool(&catalog::busybox())?.join("busybox"),
            "/bin/httpd",
        )
    }

    /// The files and the user of [`NONROOT`].
    pub fn nonroot(sandbox: &Sandbox) -> Result<Self> {
        let image = Self::distroless(sandbox)?;
        symlink("/bin/httpd", image.root.join("www/sed"))?;
        let script = image.root.join("bin/id");
        fs::write(&script, "#!/www/sed 1d\nthe image's own\n")?;
        fs::set_permissions(script, Permissions::from_mode(0o755))?;
        Ok(Self {
            user: "4321",
            ..image
        })
    }

    /// Adds the program `local` at the path `inside`, with the shared libraries it loads.
    pub fn program(self, local: &Path, inside: &str) -> Result<Self> {
        self.copy(local, inside)?;
        // ldd fails on a static program, which needs nothing more.
        let libraries = Command::new("ldd").arg(local).finish("")?.stdout;
        for library in libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            self.copy(Path::new(library), library)?;
        }
        Ok(self)
    }

    /// Adds the machine's dynamic loader.
    pub fn loader(self) -> Result<Self> {
        let libraries = Command::new("ldd").arg("/bin/sh").read()?;
        let loader = libraries
            .split_whitespace()
            .find(|word| word.starts_with('/') && word.contains("/ld-"));
        let loader = loader.context("find the dynamic loader")?;
        self.copy(Path::new(loader), loader)?;
        Ok(self)
    }

    /// Writes the image in the format of `docker save`, and hands the archive to `import`.
    pub fn export(
        self,
        tag: &str,
        command: &[&str],
        import: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let tar = |arguments: &[&str]| {
            Command::new("tar")
                .current_dir(&self.directory)
                .args(arguments)
                .complete()
        };
        tar(&["-cf", "layer.tar", "-C", "root", "."])?;
        let layer = format!("sha256:{}", sha256(&self.directory.join("layer.tar"))?);
        let config = json!({
            "os": "linux",
            "architecture": catalog::ARCH,
            "rootfs": {"type": "layers", "diff_ids": [layer]},
            "config": {"Cmd": command, "Env": ["PATH=/bin"], "User": self.user},
        });
        fs::write(self.directory.join("config.json"), config.to_string())?;
        let manifest =
            json!([{"RepoTags": [tag], "Config": "config.json", "Layers": ["layer.tar"]}]);
        fs::write(self.directory.join("manifest.json"), manifest.to_string())?;
        tar(&[
            "-cf",
            "image.tar",
            "manifest.json",
            "config.json",
            "layer.tar",
        ])?;
        import(&self.directory.join("image.tar"))?;
        Ok(fs::remove_dir_all(&self.directory)?)
    }

    /// Adds the file `local` at the path `inside`, and nothing else.
    pub fn copy(&self, local: &Path, inside: &str) -> Result<()> {
        let target = self.root.join(inside.trim_start_matches('/'));
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        // Copying onto an applet's link would overwrite busybox.
        if target.is_symlink() {
            fs::remove_file(&target)?;
        }
        fs::copy(local, target)
            .with_context(|| format!("copy {} into an image", local.display()))?;
        Ok(())
    }
}
