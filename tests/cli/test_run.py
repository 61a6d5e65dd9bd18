import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="`run` needs process groups")


def script(cli, body):
    Path(cli.write("m.sh", f"#!/bin/sh\n{body}\n")).chmod(0o755)
    return "./m.sh"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        os.kill(pid, 0)
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text() if sys.platform == "linux" else True
    except (ProcessLookupError, FileNotFoundError):
        return False


def noted_pids():
    return [int(pid) for pid in Path("pids").read_text().split()] if Path("pids").exists() else []


def test_run_certifies_from_the_last_line(cli):
    cli.best_of("ab", "--tolerance", 0.5)
    program = script(cli, 'echo "$2" >> seeds; echo warming up; [ "$1" = b ] && echo 0.9 || echo 0,1; echo')
    result = cli.json("run", "s.db", "--", program, "{arm}", "{seed}")
    assert (result["best"], result["certified"]) == (["b"], True)
    assert len(set(Path("seeds").read_text().split())) == result["samples"]


def test_names_are_arguments_and_never_code(cli):
    names = ["a b; touch hacked", "$(touch hacked)", "{seed}", "=SUM(A1)", "*", "Zoë"]
    cli.best_of(names, "--budget", 6, "--items", cli.write("items.csv", "item\n{arm}\n"))
    program = script(cli, 'printf "%s|%s|%s\\n" "$@" >> seen; echo 1')
    cli("run", "s.db", "--", program, "--name={arm}", "{item}", "{print}")
    assert set(Path("seen").read_text().splitlines()) == {
        f"--name={name}|{{arm}}|{{print}}" for name in names
    }
    assert not Path("hacked").exists()


def test_jobs_run_at_once(cli):
    cli.best_of("abc", "--budget", 3)
    meet = 'touch "at-$1"; until [ -e at-a ] && [ -e at-b ] && [ -e at-c ]; do sleep 0.02; done; echo 1'
    result = cli.json("run", "s.db", "-j", 3, "--trial-timeout", 30, "--", script(cli, meet), "{arm}", code=3)
    assert result["samples"] == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo 1; echo 'no licence' >&2; exit 7", "exited with status 7: no licence"),
        ("echo 1; kill -9 $$", "killed by signal 9"),
        ("echo accuracy 0.5", "last line, 'accuracy 0.5', is not a number"),
        ("true", "printed nothing"),
        ("sleep 60", "took longer than 1 s"),
    ],
)
def test_a_failure_stops_the_run_which_can_go_on(cli, body, message):
    cli.best_of("ab", "--budget", 4)
    outcome = cli("run", "s.db", "--trial-timeout", 1, "--", script(cli, body), "{arm}", code=4)
    (line,) = outcome.err.splitlines()
    assert message in line
    assert cli.json("run", "s.db", "--", script(cli, "echo 1"), "{arm}", code=3)["samples"] == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["./absent", "{arm}"], "cannot run './absent'"),
        (["./{arm}.sh"], "cannot run './"),
        (["./plain", "{arm}"], "cannot run './plain'"),
        (["echo", "1"], "needs {arm}"),
        (["echo", "{arm}", "{item}"], "without --items"),
    ],
)
def test_a_command_that_cannot_work_is_not_recorded_as_failures(cli, words, message):
    cli.best_of("ab", "--on-failure", 0)
    Path(cli.write("plain", "echo no first line names the interpreter")).chmod(0o755)
    assert message in cli.refuses("run", "s.db", "--", *words)
    assert cli.json("status", "s.db")["samples"] == 0


def test_what_a_command_leaves_running_is_ended(cli):
    cli.best_of("ab", "--budget", 1)
    cli("run", "s.db", "--", script(cli, "sleep 600 & echo $! >> pids; echo 1"), "{arm}", code=3)
    (pid,) = noted_pids()
    eventually(lambda: not is_running(pid))


@pytest.fixture
def as_a_background_job():
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_timeout_ends_commands_without_recording_them(cli, jobs, as_a_background_job):
    cli.best_of("ab", "--on-failure", 0)
    program = script(cli, "echo $$ >> pids; exec sleep 60")
    result = cli.json("run", "s.db", "-j", jobs, "--timeout", 0.5, "--", program, "{arm}", code=3)
    assert (result["stop_reason"], cli.json("status", "s.db")["samples"]) == ("timeout", 0)
    eventually(lambda: not any(map(is_running, noted_pids())))


@pytest.mark.parametrize(
    ("number", "jobs", "code"), [(signal.SIGINT, 1, 130), (signal.SIGINT, 2, 130), (signal.SIGKILL, 2, -9)]
)
def test_a_stopped_run_leaves_no_orphans_and_resumes(cli, number, jobs, code):
    cli.best_of("abcd", "--budget", 8, "--on-failure", 0)
    program = script(cli, '[ "$1" = a ] || { sleep 600 & echo $! >> pids; wait; }; echo 1')
    command = [sys.executable, "-m", "cpe_opt", "run", "s.db", "-j", str(jobs), "--", program, "{arm}"]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            eventually(lambda: len(noted_pids()) == jobs)
            os.killpg(process.pid, number)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == code
    eventually(lambda: not any(map(is_running, noted_pids())))

    cli("run", "s.db", "--", script(cli, "echo 1"), "{arm}", code=3)
    assert [row["value"] for row in cli("export", "s.db").rows] == ["1.0"] * 8
