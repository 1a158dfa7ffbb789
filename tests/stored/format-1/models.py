from pydantic import BaseModel, Field


class Twice(BaseModel):
    twice: int = Field(le=100)
