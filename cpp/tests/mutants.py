"""Checks that bound.cpp fails when any one term of a bound is removed.

Each mutant is the core with one text replacement, built with only the portable kernels.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CPP = Path(__file__).resolve().parents[1]
COMPILE = [os.environ.get("CXX", "c++"), "-std=c++20", "-ffp-contract=off", "-w", "-pthread"]
PORTABLE_TARGET = CPP / "targets/portable.cpp"  # It compiles every -inl.h header.

# For each file, and each term to remove from it: the source text, and its replacement.
MUTANTS = {
    "codes/nibble_quantizer-inl.h": {
        "the row's quantization error": ("quantization_steps * error_step + ", ""),
        "the query's quantization error": (" + norm * norm_step", ""),
        "the larger error of int4": ("? steps.int4", "? steps.int8"),
    },
    "codes/query-inl.h": {
        "the float32 error of products": ("= bound_float32_error(sum_length) +", "="),
        "the error of the float64 score": ("bound_float64_error(dim) * term_magnitude", "0"),
        "the error of normalizing items": ("normalizes ? kNormalizingError", "normalizes ? 0"),
    },
    "codes/rounding.h": {"the float32 error of the l2 bias": ("(1 - relative_error)", "1")},
    "screens/tile-inl.h": {
        "the bias error in the lower bound": ("3 * bound_float32_error(dim)", "0"),
        "the lower half of the interval": ("2 * query.error_coef", "query.error_coef"),
    },
    "screens/float32-inl.h": {
        "the float32 error of differences": ("bound_float32_error(dim_)", "0"),
        "the rounding of centered vectors": ("0x1p-22 * centered.norm", "0"),
    },
    "screens/level_bounds-inl.h": {
        "the levels' errors in the upper bound": ("splat<F32>(query.error_coefficient)", "F32{}"),
    },
    "screens/levels-inl.h": {
        "the residual norms": ("offset) + residual_bound;", "offset);"),
        "the levels' errors in the lower bound": ("initial.error_coefficient * err", "0 * err"),
        "the rotation error of the levels": ("3 * axes.error + 0x1p-16", "0"),
        "the rounding of exact coordinates": ("0x1p-22 * norms.norm", "0"),
    },
    "layout/tree.cpp": {
        "the radius of a block": ("sqrt_rounded_up(std::ranges::max(squared_distances))", "0"),
        "the offsets of a node's children": ("sqrt_rounded_up(squared_distances[i]) + ", ""),
        "the rounding of projections": (" + 0x1p-22 * query.norm", ""),
        "the tree's rotation error for distances": ("32 * axes.error * query.squared_norm", "0"),
        "the tree's rotation error for dot": ("3 * axes.error + 2 * kProjectionRounding", "0"),
    },
}

# It replaces targets/registry.cpp, which would link every instruction set.
PORTABLE_REGISTRY = """
namespace exactknn {
namespace portable { extern const Kernels kKernels; }
std::vector<std::string_view> list_instruction_sets() { return {"portable"}; }
const Kernels& get_kernels(std::string_view) { return portable::kKernels; }
}
"""


def compile_source(build_directory, source, *flags):
    """Returns the object file. Headers in ``build_directory`` take precedence over the core's."""
    object_file = build_directory / f"{source.parent.name}-{source.stem}.o"
    includes = [f"-I{path}" for path in (build_directory, CPP, CPP / "include")]
    subprocess.run([*COMPILE, *flags, *includes, "-c", source, "-o", object_file], check=True)
    return object_file


def run_bound_test(build_directory, objects, mutation):
    """Returns whether the test passes. ``objects`` maps each source to its unmutated object."""
    build_directory.mkdir()
    if mutation:
        file, text, replacement = mutation
        source = (CPP / file).read_text()
        assert source.count(text) == 1, f"{file} must contain {text!r} exactly once"
        (build_directory / file).parent.mkdir()
        (build_directory / file).write_text(source.replace(text, replacement))
        if file.endswith(".h"):
            original = mutated = PORTABLE_TARGET
        else:
            original, mutated = CPP / file, build_directory / file
        objects = objects | {original: compile_source(build_directory, mutated)}
    subprocess.run([*COMPILE, *objects.values(), "-o", build_directory / "test"], check=True)
    result = subprocess.run([build_directory / "test"], capture_output=True, text=True)
    assert result.returncode == 0 or result.stderr.startswith("FAILED"), result
    return result.returncode == 0


def main():
    """Returns the number of unexpected outcomes."""
    mutations = {"nothing": None} | {
        term: (file, *edit) for file, terms in MUTANTS.items() for term, edit in terms.items()
    }
    core_sources = {
        source
        for source in CPP.glob("*/*.cpp")
        if source.parent.name not in ("binding", "example", "targets", "tests")
    }
    mutated_sources = core_sources & {CPP / file for file in MUTANTS}
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        root = Path(name)
        # The other sources compile faster as one translation unit.
        includes = [f'#include "{source}"\n' for source in sorted(core_sources - mutated_sources)]
        (root / "unity.cpp").write_text("".join(includes) + PORTABLE_REGISTRY)
        sources = [root / "unity.cpp", PORTABLE_TARGET, CPP / "tests/bound.cpp", *mutated_sources]
        # These are compiled once and run with every mutant, so they are worth optimizing.
        object_files = pool.map(lambda source: compile_source(root, source, "-O1"), sources)
        objects = dict(zip(sources, object_files, strict=True))
        outcomes = pool.map(
            lambda term: run_bound_test(root / term, objects, mutations[term]), mutations
        )
        unexpected_count = 0
        for term, passed in zip(mutations, outcomes, strict=True):
            print(f"without {term}: the test {'passes' if passed else 'fails'}")
            unexpected_count += passed != (term == "nothing")
    return unexpected_count


if __name__ == "__main__":
    sys.exit(main())
