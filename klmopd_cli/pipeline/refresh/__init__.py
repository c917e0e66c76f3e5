"""`train --final --from`: brings a trained model up to date with a newer log."""
