from pathlib import Path

import pytest

import cpe_opt as cpe

BUDGET = ("--maximize", "--budget", 24, "--algorithm", "uniform", "--seed", 1)
GRID = """arm,group,left,right,cost,weight,value
ax,a,a,x,5,1,9
ay,a,a,y,1,5,7
az,a,a,z,1,1,1
bx,b,b,x,1,1,8
by,b,b,y,1,1,2
bz,b,b,z,1,1,-3
"""
GRAPH = "arm,source,target,value\nsa,s,a,-1\nat,a,t,-5\nst,s,t,-4\nta,t,a,-2\n"
LISTED = "set,arm,value\none,a,1\none,b,2\ntwo,b,2\ntwo,c,5\nthree,c,5\n"


@pytest.mark.parametrize(
    ("table", "options", "best"),
    [
        (GRID, "--top 2", "ax bx"),
        (GRID, "--per-group", "ax bx"),
        (GRID, "--per-group --each 2", "ax ay bx by"),
        (GRID, "--per-group --limit cost 3", "ay bx"),
        (GRID, "--limit cost 3 --per-group --limit WEIGHT 3", "az bx"),
        (GRID, "--one-block", "ax ay az"),
        (GRID, "--assignment", "ay bx"),
        (GRID + "aw,a,a,w,1,1,2\nbw,b,b,w,1,1,0\n", "--assignment --capacity 2", "ay az bx bw"),
        (GRID, "--biclique 2 2", "ax ay bx by"),
        (GRID, "--subset --limit cost 3", "ay bx by"),
        (GRAPH, "--path s t", "st"),
        (GRAPH, "--path s t --undirected", "sa ta"),
        (GRAPH, "--spanning-tree", "sa ta"),
        (LISTED, "--explicit", "b c"),
    ],
)
def test_each_kind_of_set_finds_its_best(cli, table, options, best):
    cli("init", "s.db", "--arms", cli.write("t.csv", table), *options.split(), *BUDGET)
    assert set(cli.json("replay", "s.db", "t.csv")["best"]) == set(best.split())


def test_settings_reach_the_study(cli):
    cli.write("t.csv", "Arm;Top;Cost\na;1;0,5\nb;2;1,5\n")
    options = "--top 1 --minimize --bounds -1 top --delta 0.01 --tolerance 0.2 --budget 1e4 --price cost "
    options += "--max-cost 90 --on-failure 1 --rounds 6 --min-round 4 --solver lp --seed 7"
    cli("init", "s.db", "--arms", "t.csv", *options.split())
    with cpe.Study.open("s.db") as study:
        settings = study.settings
    assert settings.noise.for_arms("ab").values.high.tolist() == [1, 2]
    assert cpe.noise.per_arm(settings.price, "ab", "price").tolist() == [0.5, 1.5]
    expected = {"goal": "min", "delta": 0.01, "tolerance": 0.2, "budget": 10_000, "max_cost": 90}
    expected |= {"on_failure": 1, "rounds": 6, "min_round": 4, "solver": "lp", "seed": 7}
    assert {name: getattr(settings, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("table", "options", "code", "message"),
    [
        (GRID, "--maximize --budget 9", 2, "give one of --top, --per-group"),
        (GRID, "--top 1 --assignment --maximize", 2, "--top and --assignment exclude each other"),
        (GRID, "--top 1 --budget 9", 2, "give one of --maximize, --minimize"),
        (GRID, "--top 1 --maximize --delta 0.05", 2, "give one of --bounds, --sigma, --normal"),
        (GRID, "--top 1 --maximize --capacity 2", 2, "--capacity needs --assignment"),
        (GRID, "--top 1 --maximize --limit cost", 2, "--limit takes a column and a number"),
        (GRID, "--top x --maximize", 2, "--top"),
        (GRID, "--top 1 --maximize --min-round 0", 2, "--min-round"),
        (GRID, "--top 0 --maximize --budget 9", 1, "at least 1"),
        (GRID, "--top 7 --maximize --budget 9", 1, "cannot choose 7 arms out of 6"),
        (GRID, "--top 1 --maximize --normal --delta 0.05", 1, "tie"),
        (GRID, "--top 1 --maximize --budget 9 --price 0,5", 1, "--price takes a number such as 0.5"),
        (GRID, "--top 1 --maximize --budget 9 --limit size 3", 1, "no column 'size'"),
        (GRID, "--top 1 --maximize --budget 9 --history none.csv", 1, "none.csv: No such file"),
        (GRAPH, "--path s q --maximize --budget 9", 1, "has 'q' as its source or target"),
        (GRAPH, "--assignment --maximize --budget 9", 1, "no column 'left'"),
        (GRID + "aw,a,a,w\n", "--biclique 1 1 --maximize", 1, "no arm with left 'b' and right 'w'"),
        (GRID + "aw,A\n", "--per-group --maximize", 1, "row 8: 'A' is nearly 'a'"),
        (GRAPH + "x,s,t.\n", "--path s t --maximize", 1, "row 6: 't.' is nearly 't'"),
        ("item,cost\ni,1\n", "--top 1 --maximize", 1, "needs a header row with 'arm'"),
        ("arm\nZoë\nb\nZoe\u0308\n", "--top 1 --maximize", 1, "row 4: arm 'Zoë' is already in row 2"),
        ("arm\nSmith, J\n", "--top 1 --maximize", 1, "row 2: 2 cells"),
        ("arm\n", "--top 1 --maximize", 1, "no rows below its header"),
        ("item,a,note\ni,1,hard\n", "--top 1 --maximize --items t.csv", 1, "row 2: 'hard' in column 'note'"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(cli, table, options, code, message):
    assert message in cli.refuses(
        "init", "s.db", "--arms", cli.write("t.csv", table), *options.split(), code=code
    )
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_init_never_overwrites(cli):
    cli.best_of("ab")
    for name in ("s.db", "arms.csv"):
        before = Path(name).read_bytes()
        assert "already exists" in cli.refuses("init", name, "--arms", "arms.csv", "--top", 1, *BUDGET)
        assert Path(name).read_bytes() == before


def test_an_arm_may_be_called_arm(cli):
    cli.best_of(["x86", "arm", "riscv"])
    assert {row["arm"] for row in cli("ask", "s.db").rows} == {"x86", "arm", "riscv"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "give --delta, to certify an answer, or a --budget or --max-cost"),
        ("--budget 9 --bounds 1 0", "--bounds: Bounded needs low below high"),
        ("--budget 9 --sigma -1", "--sigma: SubGaussian needs"),
        ("--budget 9 --bounds 0 1 --on-failure 5", "on_failure: arm 'max_cost': the value 5.0"),
        (
            "--budget 9 --delta 0.1 --sigma 1 --algorithm disagreement",
            "means_within",
        ),
    ],
)
def test_errors_name_options_and_leave_arms_as_they_are(cli, settings, message):
    arms = cli.write("arms.csv", "arm\nmax_cost\nb\n")
    assert message in cli.refuses("init", "s.db", "--arms", arms, "--top", 1, "--maximize", *settings.split())


def test_pairing_known_terms_and_columns_reach_the_study(cli):
    cli.write("t.csv", "arm,bonus,cost,flags\nold,0.02,0,-O2\nnew,,1,\n")
    options = "--top 1 --maximize --empirical --delta 0.05 --plus bonus --price cost --population --paired"
    cli("init", "s.db", "--arms", "t.csv", "--items", cli.write("i.csv", "item\np\nq\n"), *options.split())
    with cpe.Study.open("s.db") as study:
        settings, amounts = study.settings, study.sets.amounts
    assert (settings.noise, settings.paired, settings.population) == (cpe.Empirical(), True, True)
    assert amounts.tolist() == [0.02, 0]
    assert cpe.noise.per_arm(settings.price, ["old", "new"], "price").tolist() == [0, 1]
    assert list(settings.arm_columns["flags"]) == ["-O2", ""]
