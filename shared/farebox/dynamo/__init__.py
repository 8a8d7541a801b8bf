"""DynamoDB's protocol, signing and expressions. It knows nothing of money."""
