"""One frame of a model on one core and on several, on the RTL: python benchmarks/cores.py [MODEL] [--cores N]"""

import argparse
import sys

import amaranet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="resnet18")
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    reports = [amaranet.run(arguments.model, backend="verilator", cores=n).report for n in (1, arguments.cores)]
    print("| cores | cycles | speed-up | utilisation | KiB read | KiB written | prediction |")
    print("| ---: " * 7 + "|")
    for report in reports:
        cycles, read, written = (report[key] for key in ("cycles", "dram_read_bytes", "dram_write_bytes"))
        print(
            f"| {report['cores']} | {cycles:,} | {reports[0]['cycles'] / cycles:.2f} | {report['utilisation']:.1%} "
            f"| {read // 1024:,} | {written // 1024:,} | {report['predicted_cycles'] / cycles - 1:+.1%} |"
        )
    sys.exit(next((report["mismatch"] for report in reports if not report["bit_exact"]), None))


if __name__ == "__main__":
    main()
