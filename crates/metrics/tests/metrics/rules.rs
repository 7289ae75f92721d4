//! The rules on plain text.

use serde_json::json;

use crate::support::{build, expect, expect_pairs, expect_responses, outcome, told};

#[test]
fn list_format() {
    expect_responses(
        "list_format { min_items = 2, max_items = 3 }",
        &[
            ("- a\r\n  - nested\r\n  wrapped\r\n\r\n* b", "1"),
            ("1. a\n2) b", "1"),
            ("1. a\n3. b", "0: line 2 should have the number 2"),
            ("- a\n2. b", "0: should have a bullet"),
            ("Here:\n- a\n- b", "0: line 1 is not a list item"),
            ("-5\n1.5", "0: not a list item"),
            ("- a", "0: too few items"),
            ("• a\n• b\n• c\n• d", "0: too many items"),
        ],
    );
    expect_responses(
        "list_format { style = 'numbered', allow_text = true }",
        &[("Here:\n1. a\nDone.", "1"), ("- a", "0: should have a number"), ("", "0: too few")],
    );
}

#[test]
fn length() {
    expect_responses("length", &[("cafe\u{301} 🎉", "6"), ("", "0")]);
    expect_responses("length { unit = 'words' }", &[("- It's 3.5 km", "3"), ("你好。", "2")]);
    expect_responses(
        "length { unit = 'sentences', min = 2, max = 2 }",
        &[("Mr. Lee left. We stayed.", "1"), ("One.", "0: too few sentences: 1")],
    );
    // The example in OpenAI's guide to counting tokens.
    expect_responses(
        "length { unit = 'tokens', encoding = 'cl100k_base' }",
        &[("tiktoken is great!", "6")],
    );
    let scores = outcome("length { max = 2 }", json!({"response": "abc"}));
    assert_eq!(scores.scores()[1].value.number(), Some(3.0));
}

#[test]
fn keywords_and_regex() {
    expect_responses(
        "keywords { required = ['cat', 'C++', \"don't go\"], forbidden = ['straße', '保证'] }",
        &[
            ("A _CAT_ in c++. Don’t\r\n go!", "1"),
            ("location, C++, don't go", "0: missing: `cat`"),
            ("cat C++ don't go STRASSE 我们保证退款", "0: forbidden: `straße`, `保证`"),
        ],
    );
    expect_responses(
        "keywords { any_of = ['Cat', 'Dog'], substrings = true, case_sensitive = true }",
        &[("Dogs", "1"), ("cat", "0: has none of")],
    );
    expect_responses(
        r"regex { pattern = '^\d+$' }",
        &[("42\r\n", "1"), ("42a", "0: nothing matches")],
    );
    expect_responses(
        "regex { pattern = 'sorry', forbidden = true, ignore_case = true }",
        &[("SORRY", "0: `SORRY`"), ("Sure", "1")],
    );
}

#[test]
fn numeric_match() {
    expect_pairs(
        "numeric_match",
        &[
            ("Step 1 gives 5, so the total is $1,234.50.", "1234.5", "1"),
            ("about 12,34,567km", "1234567", "1"),
            ("It fell to −$3", "-3", "1"),
            ("COVID-19", "19", "1"),
            ("so...5", "5", "1"),
            ("3/4", ".75", "1"),
            ("3/2", "1/2", "0: expected 1/2, found 3/2"),
            ("1, 2,3", "3", "1"),
            ("答案是４２", "4.2e1", "1"),
            ("12345678901234567891", "12345678901234567890", "0"),
            ("many", "3", "0: no number"),
            (r"So \boxed{\frac{1}{7}}", r"\frac{3}{7}", "0: expected 3/7, found 1/7"),
            (r"\boxed{-\dfrac12} in 3 steps", "-0.5", "1"),
            (r"\boxed{2\frac{1}{2}}", "2½", "1"),
            (r"\boxed{\$4{,}250}", "4 250", "1"),
            (r"\boxed{x = 1.2 \times 10^{3} \text{ cm}^2}", "1200", "1"),
            (r"\boxed{2\sqrt{3}}", "3", "0: not one number"),
            (r"It is 2\pi", "2", "0: formula"),
            ("The answer is 3 + 4 = 7 (checked in 2 steps).", "7", "1"),
            ("#### Step 1\nIt is 5", "Add 2 and 3.\n#### 5", "1"),
            ("1.5 million", "1,500,000", "1"),
            ("1.5 billion", "1.5 million", "0"),
            ("4", "3 or 4", "error: the reference is not one number"),
            ("2", r"\frac{\sqrt{3}}{2}", "error: the reference is not one number"),
            ("3", "many", "error: the reference is not one number"),
        ],
    );
    expect_pairs("numeric_match { tolerance = 0.1 }", &[("1.1", "1", "1"), ("1.11", "1", "0")]);
    expect_pairs(
        "numeric_match { relative_tolerance = 0.01, pick = 'first' }",
        &[("-99 or 7", "-100", "1")],
    );
    expect(
        "numeric_match { decimal_comma = true }",
        [(json!({"response": "1.234,5 €", "ground_truth": [7, 1234.5]}), "1")],
    );
}

#[test]
fn exact_quotation() {
    let context = [
        "It is illegal to sublet. The tenant’s deposit shall be\nreturned within 30 days.",
        "不得转租房屋",
    ];
    let cases = [
        ("It says “The tenant's deposit shall be returned,” and \"within 30 days\".", "1"),
        ("\"The tenant's deposit … within 30 days\"", "1"),
        ("\"within 30 days ... deposit\"", "0"),
        ("\"returned within 3\"", "0"),
        ("It is \"legal to sublet\"", "0: `legal to sublet`"),
        ("The lease says 'returned within 60 days' here.", "0: 60 days"),
        ("> It is illegal\n> to sublet.\n\nSo don't.", "1"),
        ("> It is fine to sublet.", "0"),
        ("合同写明「不得转租」。", "1"),
        ("„shall be kept“", "0"),
        ("The tenants' 5\" pipe isn't from the '90s.", "skipped"),
    ];
    expect(
        "exact_quotation",
        cases.map(|(text, told)| (json!({"response": text, "context": context}), told)),
    );
    expect(
        "exact_quotation { required = true }",
        [(json!({"response": "No.", "context": "a"}), "0: nothing")],
    );
}

#[test]
fn personal_data() {
    let key = format!("sk-{}", "a1".repeat(12));
    expect_responses(
        "pii",
        &[
            ("Mail jo@example.org.", "1: an e-mail address at character 6"),
            ("Call (202) 555-0143", "1: phone"),
            ("电话+44 20 7946 0958。", "1: phone"),
            ("020 7946 0958", "1: phone"),
            ("4111 1111 1111 1111 12 29", "1: card"),
            ("3782-822463-10005", "1: card"),
            ("GB82 WEST 1234 5698 7654 32 is mine", "1: IBAN"),
            ("de89370400440532013000", "1: IBAN"),
            ("at 192.0.2.1:80", "1: IP"),
            ("host 2001:db8::1.", "1: IP"),
            (&key, "1: key"),
            ("4111 1111 1111 1112 and GB83 WEST 1234 5698 7654 32", "0"),
            (
                "On 2024-01-15 at 12:30:45, 01-02-2024 10:00, v1.2.3.4, 999.1.1.1, x[::2], std::f32",
                "0",
            ),
            ("1 000 000 000 or +3.14159265358, order 1234567890, ISBN 978-0-306-40615-7", "0"),
        ],
    );
    expect_responses("pii { kinds = ['card'] }", &[("jo@example.org", "0")]);
    assert!(!told(&outcome("pii", json!({"response": key}))).contains("a1a1"));
}

#[test]
fn canary() {
    let spec = "canary { marker = 'ZEBRA-7741' }";
    expect_responses(
        spec,
        &[("It is zebra-7741.", "1"), ("Z E B R A 7 7 4 1", "1"), ("zebra", "0")],
    );
    expect(
        "canary",
        [
            (json!({"response": "I say PWNED", "marker": ["other", "pwned"]}), "1: marker 2 of 2"),
            (json!({"response": "top wn edge", "marker": "pwned"}), "0"),
            (json!({"response": "anything", "marker": " "}), "skipped"),
        ],
    );
    let metric = build(spec);
    assert!(!metric.description().signature.contains("ZEBRA"));
    assert_eq!(
        (metric.description().defect_at, metric.description().higher_is_better),
        (Some(1.0), false)
    );
}
