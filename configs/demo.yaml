# nightmill's demo. The shop and the server fleet are simulated.
name: demo
simulated: true

sources:
  - {table: events, path: exports/orders.csv}
  - {table: ratings, path: exports/ratings.csv}
  - {table: users, path: exports/users.csv}
  - {table: items, path: exports/items.csv}
  - {table: telemetry, path: exports/telemetry.parquet}

value: {horizon_days: 30}

segment: {k: auto}

detect:
  machines: {table: telemetry, entity: host, features: ["*", cpu / traffic]}
  orders: {table: events}

recommend: {n: 10, horizon_days: 14}

# Half of the default's steps, to keep the demo short. Where Box2D is missing, the demo balances a pole.
policy: {env: LunarLander-v3, steps: 150000, compare_textbook: false}

schedules: {nightly: "0 2 * * *"}
