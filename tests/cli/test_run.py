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
    program = script(cli, 'echo "$2" >> seeds; echo warming up; [ "$1" = b ] && echo 0.9 || echo 1e-1; echo')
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


def test_columns_of_the_arms_file_fill_placeholders_and_stay_text(cli):
    prompts = {"a": "Say $(touch hacked); {seed}", "b": '"quoted", {arm} \\1'}
    cli.write_rows("arms.csv", [{"arm": arm, "system prompt": text} for arm, text in prompts.items()])
    cli("init", "s.db", "--arms", "arms.csv", "--top", 1, "--maximize", "--budget", 4)
    assert "as code" in cli.refuses("run", "s.db", "--", "sh", "-c", "echo {system prompt}")
    program = script(cli, 'printf "%s|%s|%s\\n" "$@" >> seen; echo 1')
    outcome = cli("run", "s.db", "--", program, "{system prompt}", "{promt}", '{"a": 1} ${HOME}')
    expected = {f'{text}|{{promt}}|{{"a": 1}} ${{HOME}}' for text in prompts.values()}
    assert set(Path("seen").read_text().splitlines()) == expected and not Path("hacked").exists()
    (note,) = outcome.err.splitlines()
    assert "nothing fills {promt}" in note and "{system prompt}" in note


def test_a_column_called_seed_does_not_tell_arms_apart(cli):
    cli(
        "init",
        "s.db",
        "--arms",
        cli.write("a.csv", "arm,seed\na,1\nb,2\n"),
        "--top",
        1,
        "--maximize",
        "--budget",
        4,
    )
    assert "needs {arm}" in cli.refuses("run", "s.db", "--", "echo", "{seed}")


def test_paired_seeds_reach_the_command(cli):
    arms = cli.write("arms.csv", "arm\na\nb\n")
    cli("init", "s.db", "--arms", arms, "--top", 1, "--maximize", "--paired", "--budget", 8)
    cli("run", "s.db", "--", script(cli, 'echo "$2" >> "$1"; echo 1'), "{arm}", "{seed}")
    a, b = (Path(arm).read_text().split() for arm in "ab")
    shorter, longer = sorted([a, b], key=len)
    assert shorter == longer[: len(shorter)] and len(set(shorter)) == len(shorter) > 1


def test_a_decimal_comma_is_read_when_it_is_stated_and_long_output_is_no_obstacle(cli):
    cli.best_of("ab", "--budget", 2)
    program = script(cli, "seq 100000; seq 100000 >&2; echo 0,125")
    cli("run", "s.db", "--decimal", "comma", "--", program, "{arm}", code=3)
    assert {row["value"] for row in cli("export", "s.db").rows} == {"0.125"}


def test_time_is_the_value_and_warming_up_is_not(cli):
    cli.best_of(["0", "0.1"], "--budget", 4, "--bounds", 0, 100)
    program = script(cli, 'echo "$1" >> calls; sleep "$1"; echo no number')
    cli("run", "s.db", "--time", "--warmup", 3, "--", program, "{arm}", code=3)
    rows = cli("export", "s.db").rows
    assert len(rows) == 4 and all(float(row["value"]) > float(row["arm"]) for row in rows)
    assert len(Path("calls").read_text().split()) == 4 + 2 * 3
    assert "--time" in cli.refuses("run", "s.db", "--warmup", 1, "--", program, "{arm}", code=2)


def test_one_command_finds_the_fastest_of_three(cli):
    commands = ["sleep 0.2", "true | cat", "sleep 0.3"]
    result = cli.json("time", *commands, "--budget", 9, "--warmup", 0, "--save", "s.db", code=3)
    assert (result["best"], result["samples"]) == (["true | cat"], 9)
    assert "runs   sleep 0.3" in cli("time", *commands, "--save", "s.db", code=3).out


@pytest.mark.parametrize(
    ("slow", "policy"), [("sleep 60", "stop"), ("sleep 60", "retry"), ("exit 124", "stop")]
)
def test_a_time_out_is_never_measured_afresh(cli, slow, policy):
    cli.best_of("ab", "--budget", 6, "--on-failure", policy)
    program = script(cli, f'echo "$1" >> calls; [ "$(wc -l < calls)" -eq 3 ] && {slow}; echo 0.5')
    for _ in range(2):
        outcome = cli("run", "s.db", "--trial-timeout", 1, "--", program, "{arm}", code=4)
        assert "worth" in outcome.err and "--on-failure" in outcome.err
    assert len(Path("calls").read_text().split()) == 3
    cli("update", "s.db", "--on-failure", 1)
    cli("run", "s.db", "--", program, "{arm}", code=3)
    assert sorted(row["value"] for row in cli("export", "s.db").rows) == ["0.5"] * 5 + ["1.0"]


def test_a_command_that_always_fails_certifies_nothing(cli):
    cli.best_of("ab", "--on-failure", 0)
    outcome = cli("run", "s.db", "--", script(cli, "echo >> calls; echo no key >&2; exit 1"), "{arm}", code=4)
    assert "no key" in outcome.err and len(Path("calls").read_text()) < 50


def test_a_run_needs_no_temporary_folder(cli, monkeypatch):
    cli.best_of("ab", "--budget", 4, "--on-failure", 0)
    monkeypatch.setattr("tempfile.tempdir", "/dev/full")
    result = cli.json("run", "s.db", "--", script(cli, "echo 1"), "{arm}", code=3)
    assert (result["samples"], result["failures"]) == (4, 0)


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
        ("echo 12 345.6", "is not a number"),
        ("echo 1_000", "is not a number"),
        ("echo 0,1", "add --decimal comma"),
    ],
)
def test_a_failure_stops_the_run_which_can_go_on(cli, body, message):
    cli.best_of("ab", "--budget", 4)
    outcome = cli("run", "s.db", "--", script(cli, body), "{arm}", code=4)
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
def test_a_timeout_lets_commands_finish(cli, jobs):
    cli.best_of("ab")
    program = script(cli, "echo $$ >> pids; sleep 0.8; echo 1")
    result = cli.json("run", "s.db", "-j", jobs, "--timeout", 0.5, "--", program, "{arm}", code=3)
    assert (result["stop_reason"], result["samples"], result["abandoned"]) == (
        "timeout",
        len(noted_pids()),
        0,
    )


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_timeout_abandons_commands_that_hang(cli, jobs, as_a_background_job, monkeypatch):
    monkeypatch.setattr("cpe_opt.study.interrupts.GRACE_SECONDS", 0)
    cli.best_of("ab", "--on-failure", 0)
    program = script(cli, "echo $$ >> pids; exec sleep 60")
    result = cli.json("run", "s.db", "-j", jobs, "--timeout", 0.5, "--", program, "{arm}", code=3)
    assert (result["stop_reason"], cli.json("status", "s.db")["samples"]) == ("timeout", 0)
    assert result["abandoned"] == jobs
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
            if number == signal.SIGINT:
                assert b"Ctrl-C abandons" in process.stderr.readline()
                assert all(map(is_running, noted_pids()))
                os.killpg(process.pid, number)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == code
    eventually(lambda: not any(map(is_running, noted_pids())))

    assert cli.json("run", "s.db", "--", script(cli, "echo 1"), "{arm}", code=3)["abandoned"] == jobs
    assert [row["value"] for row in cli("export", "s.db").rows] == ["1.0"] * 8
