"""Every command that writes is cut off by each signal, and by a full disk. Each earlier file must be left whole.

Usage: interruptions.py SERVELAB
"""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

SERVELAB = Path(sys.argv.pop(1)).resolve()
DATA = Path(__file__).resolve().parent.parent / "data"
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGKILL]
TINY = f"--model {DATA}/tiny-qwen3.5 --threads 1"
BENCH = "bench --backend sim --max-num-seqs 1 --result-filename a --step-log b --timeline c"
STUDY = "version = 1\n[sweep]\nnum-prompts = [1, {}]\n[[figure]]\ny = 'steps'\n[[figure]]\ny = 'duration'\n"

# A short form, and one that lasts until it is stopped.
COMMANDS = {
    "bench": (f"{BENCH} --num-prompts 5", f"{BENCH} --num-prompts 1000000"),
    "eval": tuple(
        f"eval {TINY} --quant int8 --text sampled --window 16 --windows {count} --result-filename a"
        for count in (1, 9999)
    ),
    "calibrate": tuple(f"calibrate {TINY} --seconds {time} --out a --residuals b" for time in (1, 999)),
    "reproduce": tuple(f"reproduce result --with num-prompts={count} --result-filename a" for count in (1, 1000000)),
}


def start(words, room=resource.RLIM_INFINITY, **options):
    """With `room`, no file can grow past so many bytes, as on a disk that is full."""

    def prepare():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in SIGNALS[:-1]:
            signal.signal(number, signal.SIG_DFL)

    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(
        [SERVELAB, *words.split()], text=True, preexec_fn=prepare, start_new_session=True, **streams
    )


def finish(words, **options):
    with start(words, **options) as process:
        errors = process.communicate()[1]
    return process.returncode, errors


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".tmp" not in str(path)}


def has_output_open(process):
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if re.match(re.escape(os.getcwd()) + r"/(#|.*\.tmp)", os.readlink(link)):
                return True
    return False


class Interruptions(unittest.TestCase):
    def setUp(self):
        folder = tempfile.mkdtemp()
        self.addCleanup(shutil.rmtree, folder)
        os.chdir(folder)
        os.environ["SERVE_CACHE"] = folder + "/cache.tmp"

    def succeed(self, words, **options):
        status, errors = finish(words, **options)
        self.assertEqual(status, 0, errors)

    def interrupt(self, words, number, is_under_way, **options):
        with start(words, **options) as process:
            while process.poll() is None and not is_under_way(process):
                time.sleep(0.002)
            self.assertIsNone(process.returncode, "it ended by itself")
            os.killpg(process.pid, number)
            self.assertEqual(process.wait(60), -number)

    def test_commands_with_output_files(self):
        self.succeed("bench --backend sim --num-prompts 1 --result-filename result")
        for name in "abc":
            Path(name).write_text("earlier")
        earlier = files()
        for name, (short, endless) in COMMANDS.items():
            for number in SIGNALS:
                with self.subTest(command=name, signal=number):
                    self.interrupt(endless, number, has_output_open)
                    self.assertEqual(files(), earlier)
            with self.subTest(command=name, disk="full"):
                status, errors = finish(short, room=100)
                self.assertEqual(status, 1, errors)
                self.assertIn("cannot write", errors)
                self.assertEqual(files(), earlier)

    def test_new(self):
        self.assertEqual(finish("new scheduler mine", room=100)[0], 1)
        self.assertEqual(list(Path().iterdir()), [])

    def test_study(self):
        study = "study study.toml --out out"
        Path("study.toml").write_text(STUDY.format(3))
        self.succeed(study)  # So that the later ones have nothing to do but the report.
        Path("study.toml").write_text(STUDY.format(2))
        self.succeed(study)
        Path("study.toml").write_text(STUDY.format(3))
        Path("gnuplot").write_text("#!/bin/sh\n: >drawing\nexec sleep 99\n")
        Path("gnuplot").chmod(0o700)
        earlier = files()
        stalling = os.environ | {"PATH": f"{os.getcwd()}:{os.environ['PATH']}"}
        for number in SIGNALS:
            with self.subTest(signal=number):
                self.interrupt(study, number, lambda _: any(Path().rglob("drawing")), env=stalling)
                self.assertEqual(files(), earlier)
            next(Path().rglob("drawing")).unlink()
        self.assertEqual(finish(study, room=3000)[0], 1)
        self.assertEqual(files(), earlier)

    @contextlib.contextmanager
    def recording(self, requests, **options):
        with start("serve --backend sim --device h100 --port 0 --record-trace trace", **options) as server:
            try:
                address = next(filter(None, (re.search(r"http://\S+", line) for line in server.stderr)))[0]
                client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                for _ in range(requests):
                    client.open(address + "/v1/completions", b'{"prompt": "a", "max_tokens": 1}').close()
                yield server
            finally:
                server.kill()

    def test_serve(self):
        def times():
            return [json.loads(line)["timestamp"] for line in Path("trace").read_text().splitlines()[1:]]

        for earlier, number in enumerate(SIGNALS):
            with self.recording(2) as server:
                server.send_signal(number)
                self.assertEqual(server.wait(60), -number if number in (signal.SIGQUIT, signal.SIGKILL) else 0)
            self.assertEqual(len(times()), 2 * earlier + 2)
        with self.recording(4, room=Path("trace").stat().st_size + 200) as server:
            server.terminate()
            self.assertEqual(server.wait(60), 1)
        self.assertEqual(len(times()), 2 * len(SIGNALS) + 1)
        self.assertEqual(times(), sorted(times()))
        self.succeed("bench --backend sim --trace trace")

        Path("trace").write_text("notes")
        self.assertEqual(finish("serve --backend sim --port 0 --record-trace trace")[0], 2)
        self.assertEqual(Path("trace").read_text(), "notes")

    def test_a_file_that_the_shell_has_opened_is_added_to(self):
        for name in ("/dev/stdout", "log"):
            Path("log").write_text("earlier\n")
            with Path("log").open("a") as log:
                self.succeed(f"bench --backend sim --num-prompts 1 --result-filename {name}", stdout=log)
            self.assertTrue(Path("log").read_text().startswith('earlier\n{\n "format_version"'))

    def test_no_output_replaces_an_input(self):
        shutil.copy(DATA.parent.parent / "profiles" / "h100.toml", "mine.toml")
        shutil.copytree(DATA / "tiny-qwen3.5", "model")
        self.succeed("bench --backend sim --num-prompts 1 --device mine.toml --result-filename result")
        earlier = files()
        for words in [
            "bench --backend sim --device mine.toml --result-filename ./mine.toml",
            "bench --backend sim --model model --timeline model/config.json",
            "eval --model model --result-filename model/tokenizer.json",
            "calibrate --device mine.toml --out mine.toml",
            "reproduce result --result-filename mine.toml",
        ]:
            self.assertIn("one would overwrite the other", finish(words)[1])
        with Path("result").open() as source:
            errors = finish("bench --backend sim --trace - --result-filename result", stdin=source)[1]
        self.assertIn("one would overwrite the other", errors)
        self.assertEqual(files(), earlier)

    def test_a_replaced_file_keeps_its_permissions(self):
        Path("study.toml").write_text(STUDY.format(2))
        for words, name in [(f"{BENCH} --num-prompts 1", "a"), ("study study.toml --out out", "out/report.html")]:
            self.succeed(words)
            Path(name).chmod(0o600)
            self.succeed(words)
            self.assertEqual(Path(name).stat().st_mode & 0o777, 0o600)
        Path("a").chmod(0o444)
        self.assertIn("Permission denied", finish(f"{BENCH} --num-prompts 1")[1])


if __name__ == "__main__":
    unittest.main(verbosity=2)
