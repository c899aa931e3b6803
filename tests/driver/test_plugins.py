"""Options as people type them, and plugins as strangers ship them."""

import textwrap

import pytest
from helpers import script, succeeds

import vfd


@pytest.mark.parametrize(
    "text", ["4M", "4m", "4MiB", "4 mib", " 4Mi\r\n", "4096K", "4194304", "4_194_304", 4 << 20]
)
def test_a_size_in_any_spelling(text):
    assert vfd.get_driver(" Subfiling", **{"Stripe-Size": text}).stripe_size == 4 << 20


@pytest.mark.parametrize(
    "name, options, field, value",
    [
        ("subfiling", {"stripe_size": "1.5K"}, "stripe_size", 1536),
        ("subfiling", {"stripe_size": "1e6"}, "stripe_size", 10**6),
        ("subfiling", {"stripe_size": "2.5E+3"}, "stripe_size", 2500),
        ("subfiling", {"stripe_size": 1e6}, "stripe_size", 10**6),
        ("memory", {"backing_store": "TRUE"}, "backing_store", True),
        ("memory", {"backing_store": "off"}, "backing_store", False),
        ("mpio", {"hints": "cb_nodes = 2, a=b"}, "hints", {"cb_nodes": "2", "a": "b"}),
        ("mpio", {"hints": '{"cb_nodes": 2}'}, "hints", {"cb_nodes": 2}),
        ("faults", {"ranks": "0, -1"}, "ranks", (0, -1)),
        ("faults", {"ranks": 2}, "ranks", (2,)),
        ("faults", {"errno": "enospc"}, "code", 28),
        ("faults", {"errno": "28"}, "code", 28),
    ],
)
def test_text_is_converted_by_the_fields_type(name, options, field, value):
    assert getattr(vfd.get_driver(name, **options), field) == value


@pytest.mark.parametrize(
    "name, options, words",
    [
        ("subfiling", {"stripesize": 1}, "did you mean 'stripe_size'"),
        ("subfiling", {"stripe_size": "4MB"}, "4MiB"),
        ("subfiling", {"stripe_size": "4,096"}, "whole number"),
        ("subfiling", {"stripe_size": "4.096"}, "whole number"),
        ("subfiling", {"stripe_size": 1.5}, "whole number"),
        ("subfiling", {"stripe_size": "1e-1"}, "whole number"),
        ("subfiling", {"stripe_size": 0}, "must be 1"),
        ("subfiling", {"subfile_count": 10**9}, "must be 1"),
        ("subfiling", {"concentrators": 1, "concentrator_stride": 2}, "only one"),
        ("memory", {"backing_store": "maybe"}, "true or false"),
        ("faults", {"errno": "EWHAT"}, "ENOSPC"),
        ("posix", {"anything": 1}, "no option"),
    ],
)
def test_a_bad_option_names_its_cause(name, options, words):
    with pytest.raises(vfd.OptionError, match=words):
        vfd.get_driver(name, **options)


def install(folder, module, source):
    (folder / f"{module}.py").write_text(textwrap.dedent(source))
    info = folder / f"{module}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[vfd]\n{module} = {module}\n")


def plugin(name, claims=False):
    return f"""
        import vfd
        class Mine(vfd.Driver):
            name, open, delete = {name!r}, None, None
            def recognises(self, path):
                return {claims}
        @vfd.hookimpl
        def vfd_drivers():
            return [Mine]
    """


def test_a_broken_plugin_leaves_the_others_working(tmp_path):
    install(tmp_path, "at_import", "raise OSError('no libfoo')")
    install(tmp_path, "in_hook", "import vfd\n@vfd.hookimpl\ndef vfd_drivers(): return 1 / 0")
    install(tmp_path, "good", plugin("good"))
    output = succeeds(script("import vfd; print(vfd.available_drivers())", cwd=tmp_path))
    for words in ("no libfoo", "ZeroDivisionError", "'good'", "'posix'"):
        assert words in output


def test_two_plugins_with_one_name_fail_only_that_name(tmp_path):
    install(tmp_path, "rival", plugin("memory"))
    code = "import vfd; vfd.open('f', 'w').close(); print('fine'); vfd.get_driver('memory')"
    output = script(code, cwd=tmp_path).output
    assert "fine" in output
    assert "two plugins are named 'memory'" in output


def test_two_claims_on_a_file_are_an_error(tmp_path):
    for name in ("one", "two"):
        install(tmp_path, name, plugin(name, claims=True))
    assert "is claimed by" in script("import vfd; vfd.open('one.py')", cwd=tmp_path).output


def test_a_plugin_that_chokes_on_a_file_leaves_the_others_working(tmp_path):
    install(tmp_path, "choker", plugin("choker", claims="1 / 0"))
    code = "import helpers; helpers.put('f', b'a'); helpers.put('f', b'b'); print(helpers.get('f'))"
    output = succeeds(script(code, cwd=tmp_path))
    assert "ZeroDivisionError" in output and "b'b'" in output


def test_filling_a_dataset_is_not_a_call_for_each_element(tmp_path):
    sizes = []

    class Counting(vfd.WrapperHandle):
        def write(self, addr, data, context):
            sizes.append(len(data))
            return super().write(addr, data, context)

    class Counter(vfd.Wrapper):
        name = "counter"

        def wrap(self, inner, request):
            return Counting(inner)

    with vfd.h5.File(tmp_path / "f", "w", driver=Counter()) as file:
        file.create_dataset("x", (100_000,), "i8")[:] = 7
    with vfd.h5.File(tmp_path / "f") as file:
        assert len(sizes) < 20 and (file["x"][:] == 7).all()
