//! The layer that bert-score reads in each model that it knows and that runs here.

const LAYERS: &[(&str, usize)] = &[
    ("DeBERTa-v3-large-mnli", 18),
    ("bert-base-cased-finetuned-mrpc", 9),
    ("bert-base-chinese", 8),
    ("bert-base-multilingual-cased", 9),
    ("bert-base-turkish-cased", 10),
    ("bert-base-uncased", 9),
    ("bert-large-uncased", 18),
    ("bert_uncased_L-10_H-128_A-2", 8),
    ("bert_uncased_L-10_H-256_A-4", 8),
    ("bert_uncased_L-10_H-512_A-8", 9),
    ("bert_uncased_L-10_H-768_A-12", 8),
    ("bert_uncased_L-12_H-128_A-2", 10),
    ("bert_uncased_L-12_H-256_A-4", 11),
    ("bert_uncased_L-12_H-512_A-8", 10),
    ("bert_uncased_L-12_H-768_A-12", 9),
    ("bert_uncased_L-2_H-128_A-2", 1),
    ("bert_uncased_L-2_H-256_A-4", 1),
    ("bert_uncased_L-2_H-512_A-8", 1),
    ("bert_uncased_L-2_H-768_A-12", 2),
    ("bert_uncased_L-4_H-128_A-2", 3),
    ("bert_uncased_L-4_H-256_A-4", 3),
    ("bert_uncased_L-4_H-512_A-8", 3),
    ("bert_uncased_L-4_H-768_A-12", 3),
    ("bert_uncased_L-6_H-128_A-2", 5),
    ("bert_uncased_L-6_H-256_A-4", 5),
    ("bert_uncased_L-6_H-512_A-8", 5),
    ("bert_uncased_L-6_H-768_A-12", 5),
    ("bert_uncased_L-8_H-128_A-2", 7),
    ("bert_uncased_L-8_H-256_A-4", 7),
    ("bert_uncased_L-8_H-512_A-8", 6),
    ("bert_uncased_L-8_H-768_A-12", 7),
    ("deberta-v3-base", 9),
    ("deberta-v3-large", 12),
    ("deberta-v3-small", 4),
    ("deberta-v3-xsmall", 10),
    ("distilbert-base-multilingual-cased", 5),
    ("distilbert-base-turkish-cased", 4),
    ("distilbert-base-uncased", 5),
    ("distilbert-base-uncased-distilled-squad", 4),
    ("distilroberta-base", 5),
    ("finbert", 10),
    ("mdeberta-v3-base", 10),
    ("roberta-base", 10),
    ("roberta-base-openai-detector", 7),
    ("roberta-large", 17),
    ("roberta-large-mnli", 19),
    ("roberta-large-openai-detector", 15),
    ("scibert_basevocab_uncased", 9),
    ("scibert_scivocab_cased", 9),
    ("scibert_scivocab_uncased", 8),
    ("spanbert-base-cased", 8),
    ("spanbert-large-cased", 17),
    ("sup-simcse-bert-base-uncased", 10),
    ("sup-simcse-bert-large-uncased", 18),
    ("sup-simcse-roberta-base", 10),
    ("sup-simcse-roberta-large", 16),
    ("unsup-simcse-bert-base-uncased", 10),
    ("unsup-simcse-bert-large-uncased", 18),
    ("unsup-simcse-roberta-base", 8),
    ("unsup-simcse-roberta-large", 13),
    ("xlm-roberta-base", 9),
    ("xlm-roberta-large", 17),
];

/// By the last part of a name, or of a folder that is named after its model, as in the hub's cache.
pub(super) fn known_layer(model: &str) -> Option<usize> {
    let is_named = |part: &str, name: &str| part.rsplit("--").next() == Some(name);
    let mut parts = model.rsplit(['/', '\\']).filter(|part| !part.is_empty());
    let part = match (parts.next()?, parts.next(), parts.next()) {
        (_, Some("snapshots"), Some(repository)) => repository,
        (last, ..) => last,
    };
    LAYERS.iter().find(|(name, _)| is_named(part, name)).map(|(_, layer)| *layer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_known_by_name_or_by_folder() {
        assert_eq!(known_layer("FacebookAI/roberta-large"), Some(17));
        assert_eq!(known_layer("../models/xlm-roberta-base/"), Some(9));
        assert_eq!(known_layer("hub/models--FacebookAI--roberta-base/snapshots/e2da"), Some(10));
        assert_eq!(known_layer("roberta-base/tuned"), None);
    }
}
