<annotation>
<filename>val01.jpg</filename><size><width>128</width><height>96</height></size>
<object><name>blue</name><bndbox><xmin>16</xmin><ymin>5</ymin><xmax>50</xmax><ymax>39</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>84</xmin><ymin>11</ymin><xmax>124</xmax><ymax>38</ymax></bndbox></object>
</annotation>
