//! The words that the reader knows, in lower case and separated by spaces.

#[derive(Clone, Copy)]
pub(super) struct Words(&'static str);

impl Words {
    pub fn has(self, word: &str) -> bool {
        self.iter().any(|known| known == word)
    }

    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.split_ascii_whitespace()
    }
}

/// Labels that can only mean the score.
pub(super) const SCORE: Words = Words(
    "score rating grade stars star severity winner bewertung punktzahl wertung sterne notation \
     puntuación puntuacion calificación calificacion puntaje valoración pontuação avaliação \
     classificação punteggio voto valutazione beoordeling cijfer ocena hodnocení оценка балл \
     рейтинг оцінка puan betyg skor nilai điểm 評価 スコア 点数 得点 評点 评分 評分 分数 分數 得分 \
     评价 점수 평가 평점 التقييم الدرجة ציון स्कोर रेटिंग अंक คะแนน",
);

/// Labels that mean the score unless something clearer does.
pub(super) const OUTCOME: Words = Words(
    "verdict result answer output evaluation assessment judgement judgment decision conclusion \
     label category class classification choice value mark points rate pass passed note nota \
     évaluation résultat resultado ergebnis urteil punkte wynik",
);

/// Qualities that judges name in place of "score".
pub(super) const QUALITY: Words = Words(
    "accuracy clarity coherence coherency completeness conciseness consistency correctness \
     faithfulness fluency groundedness helpfulness quality relevance relevancy similarity",
);

pub(super) const FINAL: Words = Words(
    "final overall revised corrected finale globale global endgültige gesamt gesamtnote \
     gesamtbewertung gesamtpunktzahl endnote итоговая общая 最終 総合 最终 总体 综合 최종",
);

/// Qualifiers of a score that is not the verdict.
pub(super) const OTHER_SCORE: Words = Words(
    "confidence max maximum min minimum highest lowest best worst top possible previous initial \
     draft example expected passing threshold claimed requested",
);

/// Words that say nothing about which score is meant.
pub(super) const FILLER: Words = Words(
    "a an the my our its their here here's is as at with solid strong clear perfect full \
     follows numeric numerical assigned given total star meine die eine mit la le ma mi un une una um uma",
);

/// What may join a label to its value.
pub(super) const COPULA: Words =
    Words("is of be would will should was ist lautet beträgt von est es é è de di");

/// Particles that do the same without a space.
pub(super) const PARTICLES: [char; 6] = ['は', '为', '為', '是', '는', '은'];

pub(super) const SPEAKER: Words = Words("i i'd i'll i'm i've we we'd we'll ich je");

pub(super) const PRONOUN: Words = Words("it it's this that that's ihr ihm dieser diese cette esta");

pub(super) const RESPONSE: Words = Words("response answer reply antwort réponse respuesta");

/// What ties a score to the thing that it rates.
pub(super) const ABOUT: Words = Words("for on für pour");

/// Words after which a bracket or a dash may give the score, as in "Good (4/5)".
pub(super) const PRAISE: Words =
    Words("excellent perfect great good fine fair average acceptable weak poor bad");

/// Verbs that give a score when the judge is their subject.
pub(super) const GIVES: Words = Words(
    "give giving gave given rate rating rated score scoring scored grade award assign assigned \
     assigning say go going put gebe vergebe bewerte donne donnerais note",
);

/// Verbs that need no pronoun to be the judge's own.
pub(super) const I_GIVE: Words =
    Words("j'attribue doy daría otorgo califico dou daria atribuo assegno geef ставлю оцениваю");

/// Verbs by which a response comes to its score.
pub(super) const EARNS: Words =
    Words("gets deserves earns merits warrants receives scores rates rated verdient mérite merece");

pub(super) const UNIT: Words = Words(
    "star stars point points pts stern sterne sternen punkt punkte punkten étoile étoiles \
     estrella estrellas puntos estrelas pontos stelle punti sterren балл балла баллов 点 分 점 星 \
     颗星 つ星 です 点です 점입니다 입니다",
);

/// What stands between a score and the top of its scale.
pub(super) const OUT_OF: Words = Words("out of von sur de sobre su em van из na");

pub(super) const UP_TO: Words = Words("to through and bis à a al до tot から 到 至");

pub(super) const EITHER: Words = Words("or to and oder bis ou o à или か 或");

pub(super) const SCALE: Words = Words("scale range skala échelle escala scala schaal шкале");

/// Words that may follow a score. Any other makes the number a count, as in "2 errors".
pub(super) const AFTER_SCORE: Words = Words(
    "because since as for due given based overall on in here and but with although though the \
     this it rating score reason reasoning explanation justification rationale weil da für car \
     parce pour porque por perché",
);

pub(super) const NEGATION: Words = Words(
    "not never cannot no nor neither hardly than almost nearly least most could might maybe \
     perhaps says said claims states writes asks demands requests wants nicht keine ne pas não не",
);

pub(super) const CONDITION: Words = Words("if unless had were once otherwise wenn falls si если");

/// Words that start a new clause.
pub(super) const CONJUNCTION: Words = Words("so but and therefore thus hence because");

pub(super) const UNABLE: Words = Words("can't cannot unable impossible won't");

pub(super) const JUDGE: Words = Words("evaluate rate score judge assess grade determine tell help");

const REASON: Words = Words(
    "reason reasons reasoning explanation justification rationale feedback comment comments \
     critique analysis thoughts thought why begründung raison razón justificación motivo 理由 이유",
);

const YES: Words = Words("yes true pass passed correct ja oui sí sim да はい 是");
const NO: Words = Words("no false fail failed incorrect nein non não нет いいえ 否");

const NUMBERS: [Words; 11] = [
    Words("zero"),
    Words("one eins"),
    Words("two zwei deux dos"),
    Words("three drei trois tres"),
    Words("four vier quatre cuatro"),
    Words("five fünf cinq cinco"),
    Words("six"),
    Words("seven"),
    Words("eight"),
    Words("nine"),
    Words("ten"),
];

pub(super) fn number(word: &str) -> Option<f64> {
    NUMBERS.iter().position(|words| words.has(word)).map(|number| number as f64)
}

pub(super) fn truth(word: &str) -> Option<bool> {
    YES.has(word).then_some(true).or(NO.has(word).then_some(false))
}

/// The words of `finalScore`, `final_score` or `Final Score`.
pub(super) fn parts(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let words = spaced.split([' ', '_', '-', '.']).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Whether a field of this name explains a score.
pub(crate) fn is_reason(name: &str) -> bool {
    parts(name).last().is_some_and(|word| REASON.has(word))
}

/// Whether a field of this name is the one score, and not an aspect with a name of its own.
pub(crate) fn is_score(name: &str) -> bool {
    parts(name).iter().all(|word| SCORE.has(word) || OUTCOME.has(word) || FINAL.has(word))
}
