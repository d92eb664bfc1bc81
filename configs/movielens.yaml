# Film ratings: MovieLens, by GroupLens (Harper and Konstan 2015), for non-commercial use.
# Unpack ml-latest-small.zip from https://grouplens.org/datasets/movielens/ into data/, beside this file.
name: movielens
workspace: workspace/movielens

sources:
  - table: ratings
    path: data/ml-latest-small/ratings.csv
    columns: {user_id: userId, item_id: movieId, time: timestamp}
  - table: items
    path: data/ml-latest-small/movies.csv
    columns: {item_id: movieId, categories: genres}

segment: {k: auto}

# People rate films in bursts that lie months apart.
recommend: {n: 20, horizon_days: 90, like_at: 4}
