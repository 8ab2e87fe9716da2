"""What a Cox regression says of survival: its baseline hazard, its curves and their plot."""
