//! The pairing of two sets with the highest total gain, by the Hungarian method.

/// For each row of `gains`, its column. No column is taken twice, and a pair that gains nothing is left out.
pub fn best_pairs(gains: &[Vec<i64>]) -> Vec<Option<usize>> {
    let (rows, columns) = (gains.len(), gains.first().map_or(0, Vec::len));
    let mut partners = vec![None; rows];
    // The method needs no more rows than columns, so a tall table is turned.
    let pairs = if rows <= columns {
        assign(rows, columns, |row, column| -gains[row][column])
    } else {
        let turned = assign(columns, rows, |column, row| -gains[row][column]);
        turned.into_iter().map(|(column, row)| (row, column)).collect()
    };
    for (row, column) in pairs.into_iter().filter(|&(row, column)| gains[row][column] > 0) {
        partners[row] = Some(column);
    }
    partners
}

/// The cheapest pair for each row. Each row is added along a shortest path of swaps.
fn assign(rows: usize, columns: usize, cost: impl Fn(usize, usize) -> i64) -> Vec<(usize, usize)> {
    // The column past the last holds the row that is being added.
    let (mut row_price, mut column_price) = (vec![0; rows], vec![0; columns + 1]);
    let mut owner = vec![None; columns + 1];
    for added in 0..rows {
        let (mut slack, mut before) = (vec![i64::MAX; columns], vec![columns; columns]);
        let (mut is_reached, mut column) = (vec![false; columns + 1], columns);
        owner[column] = Some(added);
        while let Some(row) = owner[column] {
            is_reached[column] = true;
            let mut nearest = (i64::MAX, true, 0);
            for other in (0..columns).filter(|&other| !is_reached[other]) {
                let reduced = cost(row, other) - row_price[row] - column_price[other];
                if reduced < slack[other] {
                    (slack[other], before[other]) = (reduced, column);
                }
                // Of equals a free column ends the search at once.
                nearest = nearest.min((slack[other], owner[other].is_some(), other));
            }
            for other in 0..=columns {
                match owner[other].filter(|_| is_reached[other]) {
                    Some(row) => {
                        row_price[row] += nearest.0;
                        column_price[other] -= nearest.0;
                    }
                    None => slack[other] -= nearest.0,
                }
            }
            column = nearest.2;
        }
        while column != columns {
            owner[column] = owner[before[column]];
            column = before[column];
        }
    }
    (0..columns).filter_map(|column| Some((owner[column]?, column))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn best_by_trial(gains: &[Vec<i64>], taken: u32) -> i64 {
        let Some((row, rest)) = gains.split_first() else { return 0 };
        let free = (0..row.len()).filter(|column| taken & (1 << column) == 0);
        let each = free.map(|column| row[column] + best_by_trial(rest, taken | (1 << column)));
        each.fold(best_by_trial(rest, taken), i64::max)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(22),
            ..Default::default()
        })]

        #[test]
        fn no_pairing_gains_more(
            gains in (0..6usize).prop_flat_map(|columns| {
                prop::collection::vec(prop::collection::vec(0..5i64, columns), 0..6)
            })
        ) {
            let pairs = best_pairs(&gains);
            let total: i64 = gains.iter().zip(&pairs).filter_map(|(row, &pair)| Some(row[pair?])).sum();
            prop_assert_eq!(total, best_by_trial(&gains, 0));
        }
    }
}
