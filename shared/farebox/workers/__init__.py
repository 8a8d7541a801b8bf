"""What runs behind the gateway: settlement, the sweeper and notifications."""
