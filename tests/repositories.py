"""A git repository in a test's folder."""

import subprocess


class Repository:
    def __init__(self, evalpipe):
        self.evalpipe = evalpipe
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(
            command, cwd=self.evalpipe.folder, env=self.evalpipe.env, text=True
        ).strip()

    def commit(self, subject, files):
        """Writes the files, commits everything, and gives the hash."""
        for name, content in files.items():
            self.evalpipe.write(name, content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")
