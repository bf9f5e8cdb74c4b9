"""A Sandbox that needs no engine, for the tests of everything but the containers themselves.

It starts no process. Files are read by the functions that read them in a container, and the few commands that the
tests' scripts use are written here in Python. Any other command fails the test, which should then ask for `engine`.
"""

import glob
import json
import posixpath
import re
import shlex
import time
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from sandbox_image.serve import Output, fetch, listing, read
from traceqa.core.mount import MOUNT
from traceqa.sandbox.sandbox import OUTPUT_BYTES, CommandResult

unscripted_commands = []  # The `isolated` fixture checks that this stays empty.


class UnscriptedCommand(Exception):
    pass


class InProcessProvider:
    def __init__(self, settings):
        pass

    def prepare(self):
        pass

    @contextmanager
    def sandbox(self, workspace, run_id, lifetime_seconds, stop):
        with TemporaryDirectory() as scratch, workspace.files.unpacked() as folder:
            yield InProcessSandbox(folder, Path(scratch))

    def sweep(self):
        pass

    def close(self):
        pass


class InProcessSandbox:
    unenforced_limits = ()

    def __init__(self, workspace, scratch):
        self._mounts = {MOUNT: workspace, "/tmp": scratch}

    def wait_until_ready(self):
        pass

    def read_lines(self, path, first_line, line_count, first_column):
        return self._file_operation(read, OUTPUT_BYTES, path, str(first_line), str(line_count), str(first_column))

    def read_bytes(self, path, max_bytes):
        return self._file_operation(fetch, max_bytes, path)

    def list_folder(self, path):
        return self._file_operation(listing, OUTPUT_BYTES, path)

    def run(self, *argv):
        try:
            exit_code, text = self._execute(argv)
        except UnscriptedCommand:
            unscripted_commands.append(shlex.join(argv))
            return CommandResult(b"command not found\n", 127)
        output = Output(OUTPUT_BYTES)
        output.add(text.encode(errors="surrogateescape"))
        return CommandResult(output.value(), exit_code)

    def _file_operation(self, operation, limit, path, *arguments):
        try:
            status, output = operation(0, limit, str(self._on_host(path)), *arguments)
        except OSError as error:
            return CommandResult(f"{path}: {error.strerror}".encode(), 1)
        return CommandResult(output, int(status))

    def _on_host(self, path):
        """Nothing exists outside the two mounts."""
        absolute = Path(posixpath.normpath(posixpath.join(MOUNT, path)))
        for mount, folder in self._mounts.items():
            if absolute.is_relative_to(mount):
                return folder / absolute.relative_to(mount)
        raise FileNotFoundError(2, "No such file or directory")

    def _text(self, path):
        return self._on_host(path).read_bytes().decode(errors="surrogateescape")

    def _execute(self, argv):
        """Returns the exit code and the output."""
        match argv:
            case ["bash", "-c", script]:
                return self._script(script)
            case ["true"]:
                return 0, ""
            case ["false"]:
                return 1, ""
            case ["echo", *words]:
                return 0, " ".join(words) + "\n"
            case ["seq", last]:
                return 0, "".join(f"{number}\n" for number in range(1, int(last) + 1))
            case ["sleep", seconds]:
                time.sleep(float(seconds))
                return 0, ""
            case ["ls", folder] if not folder.startswith("-"):
                return 0, "".join(f"{entry.name}\n" for entry in sorted(self._on_host(folder).iterdir()))
            case ["cat", *paths]:
                return 0, "".join(map(self._text, paths))
            case ["touch", path] if posixpath.normpath(path).startswith("/tmp/"):
                self._on_host(path).touch()
                return 0, ""
            case ["touch", path]:
                return 1, f"touch: cannot touch '{path}': Read-only file system\n"
            case ["jq", field, path] if re.fullmatch(r"\.\w+", field):
                return 0, json.dumps(json.loads(self._text(path)).get(field[1:])) + "\n"
            case ["rg", "-I", pattern, path]:
                return self._ripgrep([f"--regexp={pattern}", "--", path])
            case ["rg", *arguments] if "--no-config" in arguments:
                return self._ripgrep(arguments)
        raise UnscriptedCommand

    def _script(self, script):
        """Simple commands between semicolons, whose words may hold a `*`."""
        if re.search(r"[|&<>$`\n]", script):
            raise UnscriptedCommand
        exit_code, output = 0, ""
        for command in script.split(";"):
            words = [expanded for word in shlex.split(command) for expanded in self._expand(word)]
            try:
                exit_code, text = self._execute(words)
            except OSError as error:
                exit_code, text = 1, f"{words[0]}: {words[-1]}: {error.strerror}\n"
            output += text
        return exit_code, output

    def _expand(self, word):
        if "*" not in word or word.startswith("/") or ".." in word:
            return [word]
        return sorted(glob.glob(word, root_dir=self._mounts[MOUNT])) or [word]

    def _ripgrep(self, arguments):
        """The searches that the grep and glob tools make."""
        start = "."
        if "--" in arguments:
            *arguments, _, start = arguments
        options = dict(argument.partition("=")[::2] for argument in arguments)
        flags = re.IGNORECASE if "--ignore-case" in options else re.NOFLAG
        try:
            self._on_host(start).stat()
            pattern = re.compile(options.get("--regexp", "").replace("(?-u:.)", "."), flags)
        except OSError as error:
            return 2, f"{start}: {error.strerror} (os error {error.errno})\n"
        except re.error as error:
            return 2, f"regex parse error: {error}\n"
        globs = [argument.removeprefix("--glob=") for argument in arguments if argument.startswith("--glob=")]
        paths = self._files(start, globs)
        if "--files" in options:
            output = "".join(f"{path}\n" for path in paths)
        elif not paths and start == ".":
            return 2, "No files were searched, which means ripgrep probably applied a filter you didn't expect.\n"
        else:
            separator = "--\n" if int(options.get("--context", 0)) else ""
            groups = [group for path in paths for group in _search(path, self._text(path), pattern, options)]
            output = separator.join(groups)
        return 0 if output else 1, output

    def _files(self, start, globs):
        root = self._on_host(start)
        if root.is_file():
            return [start]
        paths = [str(Path(start, file.relative_to(root))) for file in sorted(root.rglob("*")) if file.is_file()]
        for pattern in globs:
            is_exclusion = pattern.startswith("!")
            paths = [path for path in paths if _glob_matches(path, pattern.removeprefix("!")) != is_exclusion]
        return paths


def _glob_matches(path, pattern):
    if "/" not in pattern:
        return fnmatchcase(posixpath.basename(path), pattern)
    return re.fullmatch(_glob_regex(pattern.removeprefix("/")), path) is not None


def _glob_regex(pattern):
    return re.escape(pattern).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")


def _search(path, text, pattern, options):
    """Yields the output for each run of adjacent lines that match or are context."""
    lines = dict(enumerate(text.removesuffix("\n").split("\n"), 1))
    matching = {number for number, line in lines.items() if pattern.search(line)}
    context = int(options.get("--context", 0))
    shown = {number + offset for number in matching for offset in range(-context, context + 1)} & lines.keys()
    group = ""
    for number in sorted(shown):
        mark = ":" if number in matching else "-"
        prefix = f"{path}{mark}{number}{mark}" if "--with-filename" in options else ""
        parts = [lines[number]]
        if "--only-matching" in options and number in matching:
            parts = [match[0] for match in pattern.finditer(lines[number])]
        for part in parts:
            width = int(options.get("--max-columns", len(part)))
            notice = " [... omitted end of long line]" if len(part) > width else ""
            group += f"{prefix}{part[:width]}{notice}\n"
        if number + 1 not in shown:
            yield group
            group = ""
