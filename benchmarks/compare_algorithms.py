"""Compare the algorithms: samples against the lower bound, errors by budget, and the paper's orders."""

from benchmarks import algorithm_errors, algorithm_orders, algorithm_samples
from benchmarks.harness import Benchmark, command_line

PARTS = {"samples": algorithm_samples, "errors": algorithm_errors, "orders": algorithm_orders}


def main(arguments=None):
    parser = command_line(__doc__)
    parser.add_argument("--part", choices=PARTS, help="run only this part")
    options = parser.parse_args(arguments)
    bench = Benchmark("compare_algorithms", options)
    for name in [options.part] if options.part else PARTS:
        PARTS[name].run(bench)
    return bench


if __name__ == "__main__":
    main()
