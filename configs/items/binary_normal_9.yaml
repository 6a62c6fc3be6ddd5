# For unrestricted classes.
Item_1: binary
Item_2: binary
Item_3: binary
Item_4: binary
Item_5: binary
Item_6: binary
Item_7: normal
Item_8: normal
Item_9: normal
