"""What puts attnjit inside other projects: serving engines, torch and FlashAttention's imports."""
