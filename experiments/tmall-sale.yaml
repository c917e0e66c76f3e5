# An extract of Tmall's IJCAI-15 data (Tianchi): 359,103 events of 22,438 users on 35,229 items,
# dated by day, over six months. It is the subset that HKUDS/SSLRec publishes as
# datasets/multi_behavior/ijcai_15 (commit 7597c31), turned from matrices into rows of user, item,
# timestamp and type (buy, cart or fav). The test window is the one day of a great sale, where 91%
# of the rows are purchases, so it differs much from the training rows.
name: tmall-sale
data:
  path: ../data/tmall-sale.csv.gz
  columns: {user: user, item: item, time: timestamp, event: type}
objectives:
  interest: {events: [cart, fav]}
  purchase: {events: [buy]}
