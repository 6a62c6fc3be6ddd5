# Two attributes, each measured by one item of each of eight families.
Item_1: {family: ordinal, categories: 4, q: [1, 0]}
Item_2: {family: nominal, categories: 4, q: [1, 0]}
Item_3: {family: poisson, categories: 30, q: [1, 0]}
Item_4: {family: negbin, categories: 30, q: [1, 0]}
Item_5: {family: zinb, categories: 30, q: [1, 0]}
Item_6: {family: zip, categories: 30, q: [1, 0]}
Item_7: {family: normal, q: [1, 0]}
Item_8: {family: beta, q: [1, 0]}
Item_9: {family: ordinal, categories: 4, q: [0, 1]}
Item_10: {family: nominal, categories: 4, q: [0, 1]}
Item_11: {family: poisson, categories: 30, q: [0, 1]}
Item_12: {family: negbin, categories: 30, q: [0, 1]}
Item_13: {family: zinb, categories: 30, q: [0, 1]}
Item_14: {family: zip, categories: 30, q: [0, 1]}
Item_15: {family: normal, q: [0, 1]}
Item_16: {family: beta, q: [0, 1]}
