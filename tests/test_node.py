"""JavaScript and TypeScript functions, as metrics and as variants."""

import textwrap

import pytest
from conftest import NODE

ROWS = [{"id": n, "question": f"q{n}", "answer": "x" * n, "reference": "xx"} for n in range(1, 7)]
pytestmark = pytest.mark.skipif(NODE is None, reason="there is no Node")


@pytest.fixture(autouse=True)
def node(evalpipe):
    evalpipe.env["EVALPIPE_NODE"] = NODE


def score(evalpipe, source, options="", code=0, rows=ROWS, target="m.mjs:f"):
    evalpipe.write("d.jsonl", rows)
    evalpipe.write(target.split(":")[0], textwrap.dedent(source))
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n[metrics]\nown = {{ node = "{target}"{options} }}')
    return evalpipe("run", "p.toml", "--out", "out", code=code)


def column(evalpipe, name="own"):
    return [row.get(name) for row in evalpipe.results()]


@pytest.mark.parametrize(
    ("target", "source"),
    [
        ("m.mjs:f", "export const f = ({ response }) => response.length"),
        ("m.mjs:f", "export const f = async r => r.answer.length"),
        ("m.mjs:f", "export function f(output, /* a, b) */ missing = ',)') { return output.length }"),
        (
            "m.mjs:f",
            "export async function f({ 'answer': text, more = { a: 1 }, ...rest }) { return rest.id }",
        ),
        ("m.mjs:f", "export const f = (response, row) => ({ score: BigInt(row.id), reason: 'counted' })"),
        ("m.mjs:f", "export const f = (...given) => given[0].id"),
        ("m.mjs", "export default (row) => row.response.length"),
        ("m.mjs:a.f", "export const a = new (class { n = 1; f({ id }) { return id * this.n } })()"),
        ("m.js:f", "const f = ({ id }) => id; module.exports = Object.assign({}, { f })"),
        ("m.cjs", "module.exports = (response) => response.length"),
    ],
)
def test_each_convention(evalpipe, target, source):
    score(evalpipe, source, target=target)
    assert column(evalpipe) == [1, 2, 3, 4, 5, 6]


def test_arguments_columns_and_rows_that_lack_a_parameter(evalpipe):
    rows = [{"answer": "a\u2028b", "weight": 2}, {"answer": "abc"}]
    source = "export const f = ({ text, weight, factor }) => text.length * weight * factor"
    score(evalpipe, source, ', args = { factor = 10 }, columns = { text = "answer" }', rows=rows)
    assert column(evalpipe) == [60, None]


def test_the_whole_row_never_passes_for_a_missing_column(evalpipe):
    score(evalpipe, "export const f = (city) => `in ${city}`", rows=[{"city": "Oslo"}, {"id": 2}], code=3)
    assert column(evalpipe) == ["in Oslo", None]
    assert "no `city`" in column(evalpipe, "own_error")[1]


def test_a_verdict_with_a_score(evalpipe):
    score(evalpipe, "export const f = ({ id }) => ({ pass: id > 5, score: id / 10, reason: `is ${id}` })")
    last = evalpipe.results()[-1]
    assert column(evalpipe) == [0, 0, 0, 0, 0, 1]
    assert (last["own_score"], last["own_reason"]) == (0.6, "is 6")


def test_printing_throwing_hanging_and_dying_cost_only_their_rows(evalpipe):
    source = """
        export async function f({ id }) {
          console.log('{"id": 1, "result": 99}');
          if (id <= 2) throw new RangeError(`no ${id}`);
          if (id === 3) process.exit(7);
          if (id === 4) for (;;);
          if (id === 5) return NaN;
          if (id === 6) await new Promise(() => setTimeout(() => { throw new Error("late") }));
          return id;
        }
    """
    ran = score(evalpipe, source, ', timeout = "3s"', code=3, rows=[{"id": n} for n in range(1, 20)])
    expected = ["no 1", "no 2", "exit status: 7", "timed out", "NaN", "uncaught Error: late"]
    for error, words in zip(column(evalpipe, "own_error"), expected):
        assert words in error
    assert column(evalpipe) == [None] * 6 + list(range(7, 20))
    assert ran.stderr.count("raised an exception") == 1


def test_async_calls_overlap(evalpipe):
    source = """
        let running = 0;
        export async function f() {
          running += 1;
          await new Promise((done) => setTimeout(done, 200));
          return running--;
        }
    """
    score(evalpipe, source, rows=[{"id": n} for n in range(32)])
    assert max(column(evalpipe)) > 1


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("export function g() {}", "exports no function `f`. It exports: g"),
        ("import 'not-installed'", "not-installed"),
        ("export const f = ({ language }) => 1", "no column `language`"),
        ("export function f( {", "SyntaxError"),
        ("export class f {}", "it is a class"),
    ],
)
def test_a_function_that_cannot_work_stops_the_run_at_its_line(evalpipe, source, words):
    errors = score(evalpipe, source, code=2).stderr
    assert words in errors and "p.toml, line 4" in errors


def test_no_node_and_one_without_typescript_are_named_with_a_remedy(evalpipe, typescript):
    evalpipe.env["NODE_OPTIONS"] = "--no-experimental-strip-types"
    errors = score(evalpipe, "export const f = (id: number) => id", target="m.ts:f", code=2).stderr
    assert "22.18 or later" in " ".join(errors.split())
    evalpipe.env["EVALPIPE_NODE"] = "no-such-node"
    assert "Install Node" in score(evalpipe, "", code=2).stderr


def test_typescript_with_its_imports(evalpipe, typescript):
    evalpipe.write("lib/index.ts", "export const twice = (n: number): number => 2 * n")
    source = """
        import { twice } from "./lib";
        interface Row { response: string; absent?: string }
        export async function f<T>({ response }: Row): Promise<number> { return twice(response.length) }
    """
    ran = score(evalpipe, source, target="m.ts:f")
    assert column(evalpipe) == [2, 4, 6, 8, 10, 12]
    assert "Warning" not in ran.stderr


@pytest.mark.parametrize(
    "source",
    [
        "export const answer = (query, model) => `${model}: ${query}`",
        "export const answer = async (query, model) => ({ output: `${model}: ${query}`, context: ['c'] })",
        "export async function* answer(row) { yield row.model; yield ': '; yield row.query }",
        "export const answer = (row) => ({ response: new Blob([row.model, ': ', row.query]).stream() })",
        """export const answer = (row) => ({
          choices: [{ message: { role: "assistant", content: `${row.model}: ${row.query}` } }] })""",
    ],
)
def test_a_variant(evalpipe, source):
    evalpipe.write("d.jsonl", ROWS)
    evalpipe.write("app.mjs", source)
    variant = '[variants.live]\nnode = "app.mjs:answer"\nmodel = "small"\n'
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{variant}[metrics]\nlength = {{}}')
    evalpipe("run", "p.toml", "--out", "out")
    rows = evalpipe.results("out/live")
    assert [row["response"] for row in rows] == [f"small: q{n}" for n in range(1, 7)]
    assert all(row["latency"] >= 0 for row in rows)


def test_a_function_on_the_command_line(evalpipe):
    evalpipe.write("d.jsonl", ROWS)
    evalpipe.write("m.js", "exports.size = (response) => response.length")
    evalpipe("run", "d.jsonl", "-m", "m.js:size", "--out", "out")
    assert column(evalpipe, "size") == [1, 2, 3, 4, 5, 6]
