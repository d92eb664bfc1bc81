# A policy that orders fresh goods for a shop, learned in the simulator restock.py beside this file.
# `python restock.py` shows what the best rule of thumb earns on the same kind of episodes.
name: restock
workspace: workspace/restock
simulated: true

policy:
  env: restock:Shop
  env_args: {price: 5, cost: 2, delivery_fee: 12}
  gamma: 0.97       # An order is sold or binned within days.
  lookahead: 1      # Later days' profits add more noise than news.
  steps: 80000
