"""Files as users send them: archives, and the bounds on what one may ask."""
